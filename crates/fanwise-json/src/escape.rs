//! Writes text as a JSON string.

use crate::plain::{is_plain, plain_end};

/// The bytes that are escaped in one step.
const STEP: usize = 32;

/// Appends `text` in quotes.
#[inline]
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    let bytes = text.as_bytes();
    let is_written = match bytes.len() {
        1 => write_short::<1>(bytes, out),
        2..4 => write_short::<2>(bytes, out),
        4..8 => write_short::<4>(bytes, out),
        8..16 => write_short::<8>(bytes, out),
        16..=32 => write_short::<16>(bytes, out),
        _ => false,
    };
    if !is_written {
        out.push(b'"');
        write_escaped(bytes, out);
        out.push(b'"');
    }
}

/// Writes `N` to `2 * N` bytes, unless they need an escape. Two pieces of a fixed size, which may overlap, are checked
/// and copied without a loop or a call.
#[inline(always)]
fn write_short<const N: usize>(bytes: &[u8], out: &mut Vec<u8>) -> bool {
    let (Some(first), Some(last)) = (bytes.first_chunk::<N>(), bytes.last_chunk::<N>()) else {
        return false;
    };
    if !(is_plain(first) && is_plain(last)) {
        return false;
    }
    let start = out.len();
    out.extend_from_slice(&[b'"'; 34][..2 * N + 2]);
    let inside = &mut out[start + 1..][..bytes.len()];
    inside[..N].copy_from_slice(first);
    inside[bytes.len() - N..].copy_from_slice(last);
    out.truncate(start + bytes.len() + 2);
    true
}

fn write_escaped(mut rest: &[u8], out: &mut Vec<u8>) {
    loop {
        let (plain, special) = rest.split_at(plain_end(rest, 0));
        out.extend_from_slice(plain);
        rest = match (special.split_first_chunk(), special) {
            (Some((step, after)), _) if !has_control(step) => {
                escape_quotes(step, out);
                after
            }
            (_, [byte, after @ ..]) => {
                escape_byte(*byte, out);
                after
            }
            (_, []) => return,
        };
    }
}

/// Without an early exit this is vectorised.
fn has_control(bytes: &[u8; STEP]) -> bool {
    bytes.iter().fold(false, |any, byte| any | (*byte < 0x20))
}

/// A body that is itself JSON has a quote every few bytes, so this takes no branch for them.
fn escape_quotes(bytes: &[u8; STEP], out: &mut Vec<u8>) {
    let (mut escaped, mut length) = ([b'\\'; 2 * STEP], 0);
    for &byte in bytes {
        length += usize::from((byte == b'"') | (byte == b'\\'));
        escaped[length % (2 * STEP)] = byte;
        length += 1;
    }
    out.extend_from_slice(&escaped[..length]);
}

fn escape_byte(byte: u8, out: &mut Vec<u8>) {
    let letter = match byte {
        b'"' | b'\\' => byte,
        b'\n' => b'n',
        b'\r' => b'r',
        b'\t' => b't',
        _ => return out.extend_from_slice(format!("\\u{byte:04x}").as_bytes()),
    };
    out.extend_from_slice(&[b'\\', letter]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_is_escaped_at_each_place_of_each_length() {
        for length in 0..40 {
            for place in 0..=length {
                let letter = |at| {
                    if at == place {
                        '"'
                    } else {
                        char::from(b'0' + at)
                    }
                };
                let text: String = (0..length).map(letter).collect();
                let mut json = b"[".to_vec();
                write_string(&text, &mut json);
                assert_eq!(json, format!("[{text:?}").into_bytes());
            }
        }
    }

    #[test]
    fn any_text_reads_back_as_it_was() {
        const PIECES: [&str; 9] = [
            "a",
            "plain text of some length",
            "\"",
            "\"",
            "\\",
            "è",
            "\n",
            "\u{8}",
            "\0",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5_000 {
            let kinds = random.usize(1..=PIECES.len());
            let text: String = (0..random.usize(..80))
                .map(|_| PIECES[random.usize(..kinds)])
                .collect();
            let mut json = Vec::new();
            write_string(&text, &mut json);
            assert_eq!(serde_json::from_slice::<String>(&json).unwrap(), text);
        }
    }
}
