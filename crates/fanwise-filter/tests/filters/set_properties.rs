//! Indexed sets against trying every filter.

use fanwise_filter::{Candidate, Filter, FilterSet, Scope};
use fastrand::Rng;
use serde_json::Value;

use crate::{attribute, generate};

fn filter(rng: &mut Rng) -> Option<Filter> {
    match rng.u8(..10) {
        0 => None,
        1..4 => Filter::policy(
            &generate::policy(rng, false, 3).to_string(),
            Scope::Attributes,
        )
        .ok(),
        4..7 => Filter::policy(&generate::policy(rng, true, 2).to_string(), Scope::Body).ok(),
        _ => Filter::expression(&generate::expression(rng, &Vec::new(), 5, 0).0).ok(),
    }
}

/// Names may repeat, and may be dotted.
fn attributes(rng: &mut Rng) -> Vec<(&'static str, &'static str, String)> {
    let document = generate::document(rng, 1);
    let typed = |value: &Value| {
        let name = generate::pick(rng, &["a", "a", "b", "b", "c", "c", "a.b"]);
        match value {
            Value::String(text) => (name, "String", text.clone()),
            Value::Number(_) => (name, "Number", value.to_string()),
            Value::Array(_) => (name, "String.Array", value.to_string()),
            _ => (name, "Binary", value.to_string()),
        }
    };
    document.as_object().unwrap().values().map(typed).collect()
}

#[test]
fn a_set_finds_exactly_the_filters_that_match() {
    for (seed, size) in (0..).zip([0, 1, 4, 5, 9, 63, 64, 65, 130, 300, 1000, 2000]) {
        let rng = &mut Rng::with_seed(seed);
        let filters: Vec<_> = (0..size).map(|_| filter(rng)).collect();
        let (first, later) = filters.split_at(size - size / 12);
        let mut set = FilterSet::new(first.to_vec());
        // A message between two additions leaves the set in several parts.
        for filter in later {
            set.matching(&Candidate::new(b"", Vec::new()), &mut Vec::new());
            set.push(filter.clone());
        }
        for _ in 0..60 {
            let body = generate::document(rng, 3).to_string().replacen(
                "\"c\"",
                generate::pick(rng, &["\"c\"", "\"a.b\"", "\"a\""]),
                1,
            );
            let attributes = attributes(rng);
            let borrowed = attributes
                .iter()
                .map(|(name, data_type, value)| attribute(name, data_type, value));
            let message = Candidate::new(body.as_bytes(), borrowed.collect());
            let wanted: Vec<_> = (0..size)
                .filter(|&at| {
                    filters[at]
                        .as_ref()
                        .is_none_or(|filter| filter.matches(&message))
                })
                .collect();
            let mut found = Vec::new();
            set.matching(&message, &mut found);
            assert_eq!(found, wanted, "seed {seed}: {body} with {attributes:?}");
        }
    }
}
