//! Finds the filters, among many, that take a message: an index rules most out, and the rest are tried.

use std::{ops::Range, sync::OnceLock};

use crate::{
    Candidate, Filter,
    index::{Guard, Index},
};

/// Up to this many filters are quicker to try than to look up.
const UNINDEXED_MAX: usize = 4;

/// A part is kept apart from the next only while it is over this many times as long.
const PART_RATIO: usize = 8;

/// The filters of one topic. Adding some costs nothing until the next message, which indexes them.
///
/// They are indexed in a few parts, each much shorter than the one before, so a new filter seldom has many indexed again.
#[derive(Clone, Debug, Default)]
pub struct FilterSet {
    filters: Vec<Option<Filter>>,
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
struct Part {
    positions: Range<usize>,
    index: OnceLock<Option<Index>>,
}

impl FilterSet {
    /// `None` takes every message.
    pub fn new(filters: Vec<Option<Filter>>) -> Self {
        let mut set = Self::default();
        filters.into_iter().for_each(|filter| set.push(filter));
        set
    }

    /// The filter gets the next position.
    pub fn push(&mut self, filter: Option<Filter>) {
        let mut positions = self.filters.len()..self.filters.len() + 1;
        self.filters.push(filter);
        while let Some(joined) = self.parts.pop_if(|part| {
            part.index.get().is_none() || part.positions.len() <= PART_RATIO * positions.len()
        }) {
            positions.start = joined.positions.start;
        }
        let index = OnceLock::new();
        self.parts.push(Part { positions, index });
    }

    /// Appends the positions of the filters that match, in rising order.
    pub fn matching(&self, message: &Candidate, out: &mut Vec<usize>) {
        for part in &self.parts {
            let filters = &self.filters[part.positions.clone()];
            let consider = |at: usize| {
                if filters[at].as_ref().is_none_or(|it| it.matches(message)) {
                    out.push(part.positions.start + at);
                }
            };
            match part.index.get_or_init(|| index(filters)) {
                Some(index) => index.propose(message, consider),
                None => (0..filters.len()).for_each(consider),
            }
        }
    }
}

fn index(filters: &[Option<Filter>]) -> Option<Index> {
    let always = Guard::always();
    let guards = filters
        .iter()
        .map(|filter| filter.as_ref().map_or(&always, |filter| &filter.0.guard));
    (filters.iter().flatten().count() > UNINDEXED_MAX).then(|| Index::new(guards))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Attribute, Scope};

    #[test]
    fn a_new_filter_has_few_of_the_others_indexed_again() {
        let filter = |n| Some(Filter::expression(&format!(":n = {n}")).unwrap());
        let (message, mut found) = (Candidate::new(b"", Vec::new()), Vec::new());
        let (mut set, mut indexed) = (FilterSet::new((0..5000).map(filter).collect()), 0);
        for n in 5000..5500 {
            set.matching(&message, &mut found);
            set.push(filter(n));
            let unindexed = set.parts.iter().filter(|it| it.index.get().is_none());
            indexed += unindexed.map(|it| it.positions.len()).sum::<usize>();
            assert!(set.parts.len() <= 5);
        }
        assert!(indexed < 500 * 20, "{indexed}");
    }

    /// In each family, `#` stands for a filter's number and `^` for the next; only filter 500 takes the message.
    #[test]
    fn the_index_rules_out_filters_that_do_not_match() {
        let families = [
            r#":team = "t#x""#,
            r#":region = "eu" AND hasPrefix(:team, "t#x")"#,
            r#"hasSuffix(:team, "t#x") OR :other = "y""#,
            r#":region AND :key#"#,
            r#":n = #.5"#,
            r#":n >= # AND :n < ^"#,
            r#"(:region = "eu" AND :key#) OR (:region = "us" AND :n > 0)"#,
            r#":key# OR NOT :region OR :region != "eu""#,
            r#"{"region": ["eu", "us"], "team": ["t#x"]}"#,
            r#"{"team": [{"equals-ignore-case": "T#X"}, {"wildcard": "t#x*"}]}"#,
            r#"{"n": [{"numeric": [">=", #, "<", ^]}, -1]}"#,
            r#"{"$or": [{"key#": [{"exists": true}]}, {"region": [{"exists": false}]}]}"#,
        ];
        let attributes = [
            ("team", "String", "t500x"),
            ("region", "String", "eu"),
            ("key500", "String", "y"),
            ("n", "Number", "500.5"),
        ]
        .map(|(name, data_type, value)| Attribute {
            name,
            data_type,
            value: value.as_bytes(),
        });
        let message = Candidate::new(
            br#"{"team":"t500x","region":"eu","key500":"y","n":500.5}"#,
            attributes.to_vec(),
        );
        for family in families {
            for scope in [Scope::Attributes, Scope::Body] {
                let filters = (0..1000).map(|n| {
                    let text = family
                        .replace('#', &n.to_string())
                        .replace('^', &(n + 1).to_string());
                    let filter = if text.starts_with('{') {
                        Filter::policy(&text, scope)
                    } else {
                        Filter::expression(&text)
                    };
                    Some(filter.unwrap())
                });
                let mut proposed = Vec::new();
                index(&Vec::from_iter(filters))
                    .unwrap()
                    .propose(&message, |position| proposed.push(position));
                assert_eq!(proposed, [500], "{family}");
            }
        }
    }
}
