//! Reference counts: how many queue entries and transfers use each stored message.

use std::collections::VecDeque;

use hashbrown::HashMap;

use crate::layout::PLACE_BITS;

/// The messages of 16 neighbouring blocks share a list, so that a message costs one word of 32 bits.
/// The word has these low bits of the message's number, and below them its count.
const NUMBER_BITS: u32 = PLACE_BITS + 4;
const COUNT_BITS: u32 = u32::BITS - NUMBER_BITS;
const COUNT_MAX: u32 = (1 << COUNT_BITS) - 1;

/// What is no longer needed once a use has ended.
#[derive(Debug, PartialEq, Eq)]
pub enum Freed {
    Nothing,
    /// The message, but not its block.
    Message,
    Block,
}

/// Each list is in order of number. A message with more uses than a word can count takes several words.
#[derive(Default)]
pub struct Uses(HashMap<u64, VecDeque<u32>>);

/// A message's list, and its word with a count of zero.
fn split(number: u64) -> (u64, u32) {
    (number >> NUMBER_BITS, (number as u32) << COUNT_BITS)
}

fn number_of(list: u64, word: u32) -> u64 {
    list << NUMBER_BITS | u64::from(word >> COUNT_BITS)
}

/// Where a message's word is or belongs in its list. `guess` is tried first.
fn place_of(words: &VecDeque<u32>, unused: u32, guess: usize) -> usize {
    let is_before = |at: usize| words.get(at).is_some_and(|word| *word < unused);
    match (guess == 0 || is_before(guess - 1)) && !is_before(guess) {
        true => guess,
        false => words.partition_point(|word| *word < unused),
    }
}

impl Uses {
    pub fn add(&mut self, number: u64) {
        self.extend([number]);
    }

    /// Adds a use of each message. It is quickest if their numbers rise.
    pub fn extend(&mut self, numbers: impl IntoIterator<Item = u64>) {
        let mut numbers = numbers.into_iter().map(split).peekable();
        while let Some(&(list, first)) = numbers.peek() {
            let words = self.0.entry(list).or_default();
            // A new message comes last, and its fan-out finds it there.
            let mut at = words.len() - usize::from(words.back().is_some_and(|it| *it > first));
            while let Some((_, unused)) = numbers.next_if(|(next, _)| *next == list) {
                at = place_of(words, unused, at);
                match words.get_mut(at) {
                    Some(word) if *word < unused + COUNT_MAX => *word += 1,
                    None => words.push_back(unused + 1),
                    _ => words.insert(at, unused + 1),
                }
                at += 1;
            }
        }
    }

    pub fn remove(&mut self, number: u64) -> Freed {
        let (list, unused) = split(number);
        let words = self.0.get_mut(&list).expect("every entry has a use");
        let at = place_of(words, unused, 0);
        words[at] -= 1;
        if words[at] > unused {
            return Freed::Nothing;
        }
        words.remove(at);
        let is_in_block = |at: usize| {
            let word = words.get(at);
            word.is_some_and(|word| (word ^ unused) >> (COUNT_BITS + PLACE_BITS) == 0)
        };
        let is_block_used = is_in_block(at) || is_in_block(at.wrapping_sub(1));
        if words.is_empty() {
            self.0.remove(&list);
            if self.0.capacity() > 1024 && self.0.len() < self.0.capacity() / 8 {
                self.0.shrink_to_fit();
            }
        } else if words.len() < words.capacity() / 4 {
            words.shrink_to_fit();
        }
        match is_block_used {
            true => Freed::Message,
            false => Freed::Block,
        }
    }

    pub fn contains(&self, number: u64) -> bool {
        self.in_block_from(number).next() == Some(number)
    }

    /// The numbers of a block's messages that are in use.
    pub fn in_block(&self, block: u64) -> impl Iterator<Item = u64> {
        self.in_block_from(block << PLACE_BITS)
    }

    fn in_block_from(&self, number: u64) -> impl Iterator<Item = u64> {
        let (list, unused) = split(number);
        let words = self.0.get(&list).into_iter();
        words
            .flat_map(move |words| words.range(words.partition_point(|word| *word < unused)..))
            .map(move |word| number_of(list, *word))
            .take_while(move |it| it >> PLACE_BITS == number >> PLACE_BITS)
    }

    /// Each message's number, once for each of its uses, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.0.iter().flat_map(|(list, words)| {
            let uses = |word: &u32| {
                std::iter::repeat_n(number_of(*list, *word), (word & COUNT_MAX) as usize)
            };
            words.iter().flat_map(uses)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_may_have_more_uses_than_a_word_counts() {
        let (mut uses, last_of_list) = (Uses::default(), (1 << NUMBER_BITS) - 1);
        uses.0.insert(0, [split(last_of_list).1 + COUNT_MAX].into());
        uses.add(last_of_list);
        assert_eq!(uses.iter().count(), 1 << COUNT_BITS);
        assert_ne!(uses.remove(last_of_list), Freed::Block);
        assert_eq!(uses.iter().count(), COUNT_MAX as usize);
        assert!(uses.contains(last_of_list) && !uses.contains(last_of_list - 1));
    }
}
