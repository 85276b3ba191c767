//! Writes text as a JSON string.

use crate::plain::{is_plain, plain_end};

/// The bytes that are escaped in one step.
const STEP: usize = 32;

/// Appends `text` in quotes.
#[inline]
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    match text.len() <= STEP && is_plain(text.as_bytes()) {
        true => out.extend_from_slice(text.as_bytes()),
        false => write_escaped(text.as_bytes(), out),
    }
    out.push(b'"');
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
