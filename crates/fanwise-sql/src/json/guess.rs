//! Guesses at the text that comes next, from what stood at the same place in an earlier event.

/// How many nested fields' names are remembered, as a power of two.
const NAME_BITS: u32 = 8;

/// Up to sixteen bytes, which are compared at once.
#[derive(Clone, Copy)]
pub(super) struct Guess {
    bytes: u128,
    mask: u128,
    pub length: usize,
}

impl Guess {
    /// The first `length` bytes of `text`. If they are too many, or `text` ends soon, the guess is always wrong.
    #[inline(always)]
    pub fn new(text: &[u8], length: usize) -> Self {
        let (bytes, mask) = match text.first_chunk() {
            Some(chunk) if (1..=16).contains(&length) => {
                let mask = u128::MAX >> (8 * (16 - length));
                (u128::from_le_bytes(*chunk) & mask, mask)
            }
            _ => (1, 0),
        };
        Guess {
            bytes,
            mask,
            length,
        }
    }

    #[inline(always)]
    pub fn begins(&self, text: &[u8]) -> bool {
        (text.first_chunk())
            .is_some_and(|chunk| u128::from_le_bytes(*chunk) & self.mask == self.bytes)
    }
}

/// The names of nested fields that are skipped, each with its quotes, its colon and the white space around them.
///
/// Paths may share a guess. That costs only time, since any of them is valid in any object.
pub(super) struct Names([Guess; 1 << NAME_BITS]);

impl Names {
    pub fn new() -> Box<Self> {
        Box::new(Names([Guess::new(&[], 0); _]))
    }

    #[inline(always)]
    pub fn at(&mut self, path: Path) -> &mut Guess {
        &mut self.0[(path.0 >> (u64::BITS - NAME_BITS)) as usize]
    }
}

/// A hash of the places, in their objects, of a field and of those around it.
#[derive(Clone, Copy, Default)]
pub(super) struct Path(u64);

impl Path {
    #[inline(always)]
    pub fn field(self, index: usize) -> Path {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        Path((self.0.wrapping_add(index as u64 + 1)).wrapping_mul(GOLDEN_RATIO))
    }
}
