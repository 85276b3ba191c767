//! Wildcard patterns, matched in time linear in the text.

use super::refusal;
use crate::FilterError;

const STARS_MAX: usize = 3;

#[derive(Debug)]
pub(super) struct Wildcard {
    /// The literal text before the first star.
    pub head: String,
    /// The literal text after each star.
    pub after_stars: Vec<String>,
}

impl Wildcard {
    pub fn parse(pattern: &str) -> Result<Wildcard, FilterError> {
        let (mut head, mut after_stars) = (String::new(), Vec::<String>::new());
        let mut chars = pattern.chars().enumerate().peekable();
        while let Some((at, next)) = chars.next() {
            let literal = match (next, chars.peek()) {
                ('*', Some((_, '*'))) => {
                    return Err(refusal(format!(
                        "Consecutive wildcard characters at pos {at}"
                    )));
                }
                ('*', _) if after_stars.len() == STARS_MAX => {
                    return Err(refusal(format!(
                        "A wildcard pattern can not have more than {STARS_MAX} wildcards"
                    )));
                }
                ('*', _) => {
                    after_stars.push(String::new());
                    continue;
                }
                ('\\', Some(&(_, escaped @ ('*' | '\\')))) => {
                    chars.next();
                    escaped
                }
                ('\\', _) => return Err(refusal(format!("Invalid escape character at pos {at}"))),
                _ => next,
            };
            after_stars.last_mut().unwrap_or(&mut head).push(literal);
        }
        Ok(Wildcard { head, after_stars })
    }

    /// What it counts toward SNS's limit on a policy's wildcard complexity.
    pub fn points(&self) -> usize {
        match self.after_stars.len() {
            stars @ (0 | 1) => stars,
            stars => 3 * stars,
        }
    }

    pub fn matches(&self, text: &str) -> bool {
        let Some((tail, inner)) = self.after_stars.split_last() else {
            return text == self.head;
        };
        let between = text
            .strip_prefix(&self.head)
            .and_then(|rest| rest.strip_suffix(tail));
        // The leftmost place for each piece leaves most room for the next, so there is nothing to retry.
        let find = |rest| inner.iter().try_fold(rest, after_first);
        between.and_then(find).is_some()
    }
}

fn after_first<'t>(text: &'t str, piece: &impl AsRef<str>) -> Option<&'t str> {
    let piece = piece.as_ref();
    // A search first studies the whole piece, which would be wasted on each short element of an array.
    if piece.len() > text.len() {
        return None;
    }
    text.split_once(piece).map(|(_, after)| after)
}
