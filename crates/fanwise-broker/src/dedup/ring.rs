//! Items in order of arrival, each with a *place* that never changes, even when others before it are taken out.

use std::collections::VecDeque;

/// The places in one allocation.
pub const CHUNK: u64 = 2048;

pub struct Ring<T> {
    chunks: VecDeque<Chunk<T>>,
    pub start: u64,
    pub end: u64,
}

struct Chunk<T> {
    items: Vec<T>,
    /// Once some items have been taken out, the offset in the chunk of each that is left.
    offsets: Option<Vec<u16>>,
}

impl<T> Default for Ring<T> {
    fn default() -> Self {
        Self {
            chunks: VecDeque::new(),
            start: 0,
            end: 0,
        }
    }
}

impl<T: Copy> Ring<T> {
    fn chunk_index(&self, place: u64) -> usize {
        (place / CHUNK - self.start / CHUNK) as usize
    }

    /// For a place between `start` and `end`. `None` if its item was taken out.
    pub fn get(&self, place: u64) -> Option<&T> {
        let (chunk, offset) = (
            &self.chunks[self.chunk_index(place)],
            (place % CHUNK) as u16,
        );
        let at = match &chunk.offsets {
            None => offset.into(),
            Some(offsets) => offsets.binary_search(&offset).ok()?,
        };
        Some(&chunk.items[at])
    }

    pub fn push(&mut self, item: T) {
        let offset = (self.end % CHUNK) as u16;
        match self.chunks.back_mut() {
            Some(chunk) if offset > 0 => {
                chunk.items.push(item);
                chunk.offsets.iter_mut().for_each(|it| it.push(offset));
            }
            _ => self.chunks.push_back(Chunk {
                items: vec![item],
                offsets: None,
            }),
        }
        self.end += 1;
    }

    /// Leaves the first place behind, and gives its item if that was still there.
    pub fn pop(&mut self) -> Option<T> {
        let item = self.get(self.start).copied();
        self.start += 1;
        if self.start.is_multiple_of(CHUNK) {
            self.chunks.pop_front();
        }
        item
    }

    /// Takes the unwanted items out of the chunk that holds `place`, and gives them with their places.
    pub fn extract_from_chunk(
        &mut self,
        place: u64,
        is_unwanted: impl Fn(u64, &T) -> bool,
    ) -> Vec<(u64, T)> {
        let first = place - place % CHUNK;
        let places = first.max(self.start)..(first + CHUNK).min(self.end);
        let present = places.filter_map(|place| Some((place, *self.get(place)?)));
        let (taken, kept): (Vec<_>, Vec<_>) =
            present.partition(|(place, it)| is_unwanted(*place, it));
        if !taken.is_empty() {
            let at = self.chunk_index(place);
            self.chunks[at] = Chunk {
                items: kept.iter().map(|(_, it)| *it).collect(),
                offsets: Some(
                    kept.iter()
                        .map(|(place, _)| (place - first) as u16)
                        .collect(),
                ),
            };
        }
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_keep_their_places_when_others_are_taken_out() {
        let mut ring = Ring::default();
        (0..3000).for_each(|it| ring.push(it));
        (0..10).for_each(|it| assert_eq!(ring.pop(), Some(it)));
        let taken = [10, CHUNK].map(|at| ring.extract_from_chunk(at, |_, it| it % 3 > 0).len());
        assert_eq!(taken, [1359, 635]);
        (3000..5000).for_each(|it| ring.push(it));
        for place in 10..5000 {
            assert_eq!(
                ring.pop(),
                (place % 3 == 0 || place >= 3000).then_some(place)
            );
        }
    }
}
