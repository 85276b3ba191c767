//! Indexes the tests, or *probes*, that filters make on one field. Each has a bit, which a value that passes it sets.

use std::{collections::BTreeMap, sync::Arc};

use hashbrown::HashMap;

use super::Probe;
use crate::{json::Scalar, policy::lowercase};

/// A sparse bit set: the position and content of each word in use.
#[derive(Clone, Debug, Default)]
struct Bits(Vec<(usize, u64)>);

impl Bits {
    fn add(&mut self, word: usize, bits: u64) {
        // Rows are added in order, so a word that is already here is among the last block's.
        match self
            .0
            .iter_mut()
            .rev()
            .take(super::BLOCK_WORDS)
            .find(|(at, _)| *at == word)
        {
            Some((_, present)) => *present |= bits,
            None => self.0.push((word, bits)),
        }
    }

    fn set_in(&self, words: &mut [u64]) {
        self.0.iter().for_each(|&(word, bits)| words[word] |= bits);
    }
}

type ByBytes = HashMap<Arc<[u8]>, Bits>;

/// Prefixes or suffixes. A value is looked up once for each length in use.
#[derive(Clone, Debug, Default)]
struct Affixes {
    lengths: Vec<usize>,
    bits: ByBytes,
}

impl Affixes {
    fn entry(&mut self, affix: &Arc<[u8]>) -> &mut Bits {
        if let Err(at) = self.lengths.binary_search(&affix.len()) {
            self.lengths.insert(at, affix.len());
        }
        self.bits.entry(affix.clone()).or_default()
    }

    fn look_up<'v>(&self, cut: impl Fn(usize) -> Option<&'v [u8]>, words: &mut [u64]) {
        let affixes = self.lengths.iter().map_while(|&length| cut(length));
        affixes
            .filter_map(|affix| self.bits.get(affix))
            .for_each(|bits| bits.set_in(words));
    }
}

/// Lower bounds in rising order. A value reaches a leading run of them, so running totals spare visiting each.
#[derive(Clone, Debug, Default)]
struct Bounds {
    bounds: Vec<(f64, usize, u64)>,
    /// Total `n` has the bits of the first `(n + 1) * stride` bounds.
    totals: Vec<Bits>,
}

impl Bounds {
    fn stride(&self) -> usize {
        (self.bounds.len() / 64).max(16)
    }

    fn finish(&mut self) {
        self.bounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut total = BTreeMap::new();
        for run in self.bounds.chunks_exact(self.stride()) {
            run.iter()
                .for_each(|&(_, word, bit)| *total.entry(word).or_insert(0) |= bit);
            self.totals.push(Bits(
                total.iter().map(|(&word, &bits)| (word, bits)).collect(),
            ));
        }
    }

    fn look_up(&self, value: f64, words: &mut [u64]) {
        let reached = self.bounds.partition_point(|&(bound, ..)| bound <= value);
        let runs = reached / self.stride();
        if let Some(total) = self.totals[..runs].last() {
            total.set_in(words);
        }
        self.bounds[runs * self.stride()..reached]
            .iter()
            .for_each(|&(_, word, bit)| words[word] |= bit);
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct FieldIndex {
    present: Bits,
    texts: ByBytes,
    lowercase: ByBytes,
    prefixes: Affixes,
    suffixes: Affixes,
    bools: [Bits; 2],
    numbers: HashMap<u64, Bits>,
    at_least: Bounds,
    /// Negated, which makes them lower bounds.
    at_most: Bounds,
}

/// Adding zero turns -0 into 0.
fn number_key(number: f64) -> u64 {
    (number + 0.0).to_bits()
}

impl FieldIndex {
    pub fn add(&mut self, probe: &Probe, word: usize, bit: u64) {
        let bits = match probe {
            Probe::Present => &mut self.present,
            Probe::Text(text) => self.texts.entry(text.clone()).or_default(),
            Probe::Lowercase(text) => self.lowercase.entry(text.clone()).or_default(),
            Probe::Prefix(prefix) => self.prefixes.entry(prefix),
            Probe::Suffix(suffix) => self.suffixes.entry(suffix),
            Probe::Bool(value) => &mut self.bools[usize::from(*value)],
            Probe::Number(number) => self.numbers.entry(number_key(*number)).or_default(),
            Probe::AtLeast(bound) => return self.at_least.bounds.push((*bound, word, bit)),
            Probe::AtMost(bound) => return self.at_most.bounds.push((-bound, word, bit)),
        };
        bits.add(word, bit);
    }

    /// Call once, after the last `add`.
    pub fn finish(&mut self) {
        self.at_least.finish();
        self.at_most.finish();
    }

    pub fn has_numbers(&self) -> bool {
        !(self.numbers.is_empty()
            && self.at_least.bounds.is_empty()
            && self.at_most.bounds.is_empty())
    }

    pub fn look_up(&self, value: &Scalar, words: &mut [u64]) {
        self.present.set_in(words);
        match value {
            Scalar::Null => {}
            Scalar::Bool(value) => self.bools[usize::from(*value)].set_in(words),
            Scalar::Number(number) => {
                if let Some(bits) = self.numbers.get(&number_key(*number)) {
                    bits.set_in(words);
                }
                self.at_least.look_up(*number, words);
                self.at_most.look_up(-number, words);
            }
            Scalar::Text(text) => self.look_up_text(text, words),
        }
    }

    fn look_up_text(&self, text: &str, words: &mut [u64]) {
        let bytes = text.as_bytes();
        if let Some(bits) = self.texts.get(bytes) {
            bits.set_in(words);
        }
        if !self.lowercase.is_empty()
            && let Some(bits) = self
                .lowercase
                .get(lowercase(text).collect::<String>().as_bytes())
        {
            bits.set_in(words);
        }
        self.prefixes.look_up(|length| bytes.get(..length), words);
        self.suffixes.look_up(
            |length| bytes.get(bytes.len().checked_sub(length)?..),
            words,
        );
    }
}
