//! The names of a file's columns.

use fanwise_sql::{Text, same_name};
use serde::{Deserialize, Serialize};

/// Names in the order in which they first appeared. No two differ only by case.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Columns(pub(crate) Vec<Text>);

impl Columns {
    pub fn new(names: &[Text]) -> Self {
        Self(names.to_vec())
    }

    pub fn names(&self) -> &[Text] {
        &self.0
    }

    /// `likely` is tried first, since rows nearly always follow the header's order.
    pub fn find(&self, name: &str, likely: usize) -> Option<usize> {
        match self.0.get(likely).is_some_and(|it| same_name(it, name)) {
            true => Some(likely),
            false => self.0.iter().position(|it| same_name(it, name)),
        }
    }

    pub fn find_or_add(&mut self, name: &str, likely: usize) -> usize {
        self.find(name, likely).unwrap_or_else(|| {
            self.0.push(name.into());
            self.0.len() - 1
        })
    }
}
