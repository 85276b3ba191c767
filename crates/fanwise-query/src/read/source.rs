//! Opens a file's bytes, and undoes gzip.

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::Path;

pub(super) type Source = Box<dyn Read + Send>;

const GZIP: &[u8] = b"\x1f\x8b";
const PARQUET: &[u8] = b"PAR1";

pub(super) struct Opened {
    bytes: Source,
    /// The file as it is stored, unless it is a pipe. It shares its position with `bytes`.
    file: Option<File>,
    is_gzip: bool,
    pub starts_as_parquet: bool,
}

impl Opened {
    /// The path `-` is standard input.
    pub fn new(path: &Path) -> io::Result<Self> {
        let (bytes, file): (Source, _) = if path == Path::new("-") {
            (Box::new(io::stdin()), None)
        } else {
            let file = File::open(path)?;
            (Box::new(file.try_clone()?), path.is_file().then_some(file))
        };
        let (is_gzip, mut bytes) = starts_with(bytes, GZIP)?;
        if is_gzip {
            bytes = Box::new(Gunzip(MultiGzDecoder::new(bytes)));
        }
        let (starts_as_parquet, bytes) = starts_with(bytes, PARQUET)?;
        Ok(Self {
            bytes,
            file,
            is_gzip,
            starts_as_parquet,
        })
    }

    /// The stored file if it is compressed. Its position says how much of it has been read.
    pub fn compressed(&self) -> io::Result<Option<File>> {
        self.file
            .as_ref()
            .filter(|_| self.is_gzip)
            .map(File::try_clone)
            .transpose()
    }

    /// As UTF-8. A byte-order mark is obeyed and removed.
    pub fn text(self) -> Source {
        let mut decoder = DecodeReaderBytesBuilder::new();
        Box::new(
            decoder
                .utf8_passthru(true)
                .strip_bom(true)
                .build(self.bytes),
        )
    }

    /// For a format that is read from its end. What is no plain file is copied to a temporary one.
    pub fn seekable(mut self) -> io::Result<File> {
        if let Some(file) = self.file.filter(|_| !self.is_gzip) {
            return Ok(file);
        }
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut self.bytes, &mut copy)?;
        copy.rewind().map(|()| copy)
    }
}

/// Gives the bytes back whole. It reads no further than they match, since a pipe may have no more yet.
fn starts_with(mut bytes: Source, mark: &[u8]) -> io::Result<(bool, Source)> {
    let mut head = Vec::new();
    while head.len() < mark.len()
        && mark.starts_with(&head)
        && bytes.by_ref().take(1).read_to_end(&mut head)? == 1
    {}
    Ok((head == mark, Box::new(Cursor::new(head).chain(bytes))))
}

/// Says in an error that it is about gzip.
struct Gunzip(MultiGzDecoder<Source>);

impl Read for Gunzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .read(buffer)
            .map_err(|error| match error.raw_os_error() {
                Some(_) => error,
                None => {
                    io::Error::other(format!("its gzip data is damaged or cut short ({error})"))
                }
            })
    }
}
