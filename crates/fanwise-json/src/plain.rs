//! Finds where a JSON string's plain text ends, sixteen bytes at a time.

use wide::u8x16;

/// The place of the first quote, backslash or control character from `at` on, or else the length.
#[inline(always)]
pub fn plain_end(bytes: &[u8], mut at: usize) -> usize {
    // One past the last place where a whole step fits.
    let steps_end = bytes.len().saturating_sub(15);
    while at < steps_end
        && let Some(chunk) = bytes[at..at + 16].first_chunk()
    {
        match special_bytes(chunk) {
            0 => at += 16,
            found => return at + found.trailing_zeros() as usize,
        }
    }
    plain_end_in_tail(bytes, at)
}

/// For fewer than sixteen bytes.
#[inline(never)]
fn plain_end_in_tail(bytes: &[u8], at: usize) -> usize {
    let rest = bytes.get(at..).unwrap_or_default();
    at + match bytes.last_chunk() {
        // The last sixteen bytes overlap those already seen, whose bits are shifted out.
        Some(last) => {
            ((special_bytes(last) | 1 << 16) >> (16 - rest.len())).trailing_zeros() as usize
        }
        None => (rest.iter())
            .take_while(|&&byte| byte != b'"' && byte != b'\\' && byte >= 0x20)
            .count(),
    }
}

/// Whether up to sixteen bytes need no escape.
#[inline(always)]
pub(crate) fn is_plain<const N: usize>(bytes: &[u8; N]) -> bool {
    let mut chunk = [0; 16];
    chunk[..N].copy_from_slice(bytes);
    special_bytes(&chunk) & ((1 << N) - 1) == 0
}

/// A bit for each byte that a string must escape.
#[inline(always)]
fn special_bytes(chunk: &[u8; 16]) -> u32 {
    let bytes = u8x16::from_array(*chunk);
    // Flipping this bit swaps the quote with the space, which puts it next to the control characters.
    let flipped = bytes ^ u8x16::splat(b'"' ^ b' ');
    let quote_or_control = flipped.min(u8x16::splat(b' ')).simd_eq(flipped);
    (quote_or_control | bytes.simd_eq(u8x16::splat(b'\\'))).to_bitmask()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_quotes_backslashes_and_control_characters_are_special() {
        for byte in 0..=u8::MAX {
            assert_eq!(is_plain(&[byte]), !matches!(byte, ..0x20 | b'"' | b'\\'));
        }
    }

    #[test]
    fn each_special_byte_is_found_at_each_place_from_each_start() {
        for length in 0..40 {
            for place in 0..length {
                for special in [b'"', b'\\', 0, 0x1f] {
                    let mut bytes: Vec<u8> =
                        b" \x7f\xffa".iter().copied().cycle().take(length).collect();
                    bytes[place] = special;
                    for start in 0..=length {
                        let expected = if start <= place { place } else { length };
                        assert_eq!(plain_end(&bytes, start), expected);
                    }
                }
            }
        }
    }
}
