//! The events of a query's inputs, each of which is some files that are read in turn.

use crate::read::{Columns, Decimal, ReadError, RecordReader, label};
use fanwise_sql::{Event, Metadata, Plan, RunError, Selection};
use std::path::PathBuf;
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// A position holds the file's index above the line number.
const LINE_BITS: u32 = 44;

pub struct Inputs {
    plan: Plan,
    needs_ids: bool,
    /// In the plan's order.
    files: Vec<InputFiles>,
}

struct InputFiles {
    paths: Vec<PathBuf>,
    columns: Columns,
    reader: RecordReader,
    /// Which of `paths` is open, and whether it has been read to its end.
    current: usize,
    is_exhausted: bool,
    bytes_before: u64,
}

/// What an input has next.
pub enum Next<'a> {
    Event(Event<'a>),
    /// Reading can go on after this line.
    Unreadable {
        position: u64,
        reason: String,
    },
    /// One file has ended, and another follows.
    File,
    End,
}

impl Inputs {
    /// `paths` has at least one for each of the plan's inputs.
    pub fn open(
        plan: &Plan,
        paths: Vec<Vec<PathBuf>>,
        decimal: Option<Decimal>,
    ) -> Result<Self, ReadError> {
        Self::open_with(plan, paths, decimal, |_| None)
    }

    /// Quicker, but an event from a CSV file has only the cells that the query reads, and no JSON.
    pub(crate) fn open_without_json(
        plan: &Plan,
        paths: Vec<Vec<PathBuf>>,
        decimal: Option<Decimal>,
    ) -> Result<Self, ReadError> {
        Self::open_with(plan, paths, decimal, |input| Some(plan.selection(input)))
    }

    fn open_with(
        plan: &Plan,
        paths: Vec<Vec<PathBuf>>,
        decimal: Option<Decimal>,
        selection: impl Fn(usize) -> Option<Selection>,
    ) -> Result<Self, ReadError> {
        let open = |(input, paths): (usize, Vec<PathBuf>)| {
            let columns = Columns {
                decimal,
                text: plan.text_fields(&plan.inputs()[input].name),
                selection: selection(input),
            };
            Ok(InputFiles {
                reader: RecordReader::open(&paths[0], &columns)?,
                paths,
                columns,
                current: 0,
                is_exhausted: false,
                bytes_before: 0,
            })
        };
        Ok(Self {
            plan: plan.clone(),
            needs_ids: plan.uses_metadata(),
            files: paths
                .into_iter()
                .enumerate()
                .map(open)
                .collect::<Result<_, _>>()?,
        })
    }

    #[inline]
    pub fn read(&mut self, input: usize) -> Result<Next<'_>, ReadError> {
        match self.advance(input) {
            Ok(true) => Ok(Next::Event(self.event(input))),
            other => self.without_event(input, other.err()),
        }
    }

    /// The first half of [`Inputs::read`], for a caller that would rather not move an event: false at a file's end.
    #[inline(always)]
    pub(crate) fn advance(&mut self, input: usize) -> Result<bool, Box<ReadError>> {
        let files = &mut self.files[input];
        if files.is_exhausted {
            files.open_next()?;
        }
        files.reader.advance()
    }

    /// What the input has next, after [`Inputs::advance`] has found no event.
    #[cold]
    pub(crate) fn without_event(
        &mut self,
        input: usize,
        error: Option<Box<ReadError>>,
    ) -> Result<Next<'static>, ReadError> {
        let files = &mut self.files[input];
        match error.map(|it| *it) {
            None if files.current + 1 == files.paths.len() => Ok(Next::End),
            None => {
                files.is_exhausted = true;
                Ok(Next::File)
            }
            // Otherwise the line is the header of a file that could not be opened.
            Some(ReadError::BadLine { line, reason, .. }) if !files.is_exhausted => {
                Ok(Next::Unreadable {
                    position: files.first_position() + line,
                    reason,
                })
            }
            Some(error) => Err(error),
        }
    }

    /// The event that [`Inputs::advance`] moved to.
    #[inline(always)]
    pub(crate) fn event(&self, input: usize) -> Event<'_> {
        let files = &self.files[input];
        let (base, record) = (files.first_position(), files.reader.record());
        let (mut sequence_number, mut event_id) = (0, 0);
        if self.needs_ids {
            let name = self.plan.inputs()[input].name.to_lowercase();
            sequence_number = record.number;
            event_id = xxh3_128_with_seed(name.as_bytes(), record.number ^ base);
        }
        Event {
            position: base + record.line,
            cells: record.cells,
            metadata: Metadata {
                event_id,
                sequence_number,
                ..Metadata::default()
            },
            ..Event::new(input, record.json)
        }
    }

    /// Whether the next read might wait for a writer at the other end.
    #[inline]
    pub fn may_wait(&self, input: usize) -> bool {
        let files = &self.files[input];
        files.is_exhausted || files.reader.may_wait()
    }

    pub fn bytes_read(&self) -> u64 {
        self.files
            .iter()
            .map(|it| it.bytes_before + it.reader.bytes_read())
            .sum()
    }

    /// None if any is not a plain file.
    pub fn size(&self) -> Option<u64> {
        let paths = self.files.iter().flat_map(|it| &it.paths);
        paths
            .map(|path| {
                path.metadata()
                    .ok()
                    .filter(|it| it.is_file())
                    .map(|it| it.len())
            })
            .sum()
    }

    /// An event's file and line.
    pub fn describe(&self, input: usize, position: u64) -> String {
        let path = &self.files[input].paths[(position >> LINE_BITS) as usize];
        format!("{}, line {}", label(path), position % (1 << LINE_BITS))
    }

    /// Names the failing event by its file and line.
    pub fn explain(&self, error: RunError) -> anyhow::Error {
        let origin = error.event.as_ref();
        match origin.and_then(|it| Some((self.plan.input_index(&it.input)?, it.position))) {
            Some((input, position)) => {
                let error = RunError {
                    event: None,
                    timestamp: None,
                    ..error
                };
                anyhow::anyhow!("{}: {error}", self.describe(input, position))
            }
            None => error.into(),
        }
    }
}

impl InputFiles {
    #[inline]
    fn first_position(&self) -> u64 {
        (self.current as u64) << LINE_BITS
    }

    fn open_next(&mut self) -> Result<(), ReadError> {
        self.bytes_before += self.reader.bytes_read();
        self.reader = RecordReader::open(&self.paths[self.current + 1], &self.columns)?;
        (self.current, self.is_exhausted) = (self.current + 1, false);
        Ok(())
    }
}
