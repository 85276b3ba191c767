//! The sections of a job's file as keys and values, each with its line so that an error can name it.

use std::collections::BTreeMap;
use std::time::Duration;

use fanwise_outputs::Url;
use fanwise_sql::parse_duration;
use toml::{Spanned, Value};

use crate::Problem;

pub(super) const NAME_BYTES_MAX: usize = 64;

/// Every other key takes text.
const LISTS_AND_FLAGS: [&str; 3] = ["key", "allow_unsafe", "attributes"];

pub(super) type Keys = BTreeMap<Spanned<String>, Spanned<Value>>;
pub(super) type Sections = BTreeMap<Spanned<String>, Keys>;

/// A setting or section, with its name and line.
#[derive(Clone, Debug)]
pub(crate) struct Named<T> {
    pub name: String,
    pub line: usize,
    pub value: T,
}

impl<T> Named<T> {
    /// The name under which an input or output is stored, so that an edit may change its letter case.
    pub fn key(&self) -> String {
        self.name.to_lowercase()
    }
}

/// The line that opens a section, such as `[inputs."prices.fifo"]`.
pub(super) fn header(kind: &str, name: &str) -> String {
    let is_bare = |it: u8| it.is_ascii_alphanumeric() || b"-_".contains(&it);
    match name.bytes().all(is_bare) {
        true => format!("[{kind}.{name}]"),
        false => format!("[{kind}.{}]", Value::from(name)),
    }
}

/// Where each line starts.
pub(super) struct Lines(Vec<usize>);

impl Lines {
    pub fn new(text: &str) -> Self {
        let starts = text.match_indices('\n').map(|(at, _)| at + 1);
        Self([0].into_iter().chain(starts).collect())
    }

    pub fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|start| *start <= offset)
    }

    pub fn named<T>(
        &self,
        name: &str,
        text: Spanned<String>,
        value: impl FnOnce(String) -> T,
    ) -> Named<T> {
        Named {
            name: name.into(),
            line: self.at(text.span().start),
            value: value(text.into_inner()),
        }
    }

    pub fn section(&self, line: usize, keys: Keys) -> Section {
        let mut section = Section {
            line,
            keys: Vec::new(),
            others: Vec::new(),
        };
        for (key, value) in keys {
            let (name, line) = (key.into_inner(), self.at(value.span().start));
            match value.into_inner() {
                Value::String(value) if !LISTS_AND_FLAGS.contains(&&*name) => {
                    section.keys.push(Named { name, line, value });
                }
                value => section.others.push(Named { name, line, value }),
            }
        }
        section
    }

    pub fn sections<T>(
        &self,
        all: Sections,
        read: fn(Section) -> Result<T, Problem>,
    ) -> Result<Vec<Named<T>>, Problem> {
        let read = |(name, keys): (Spanned<String>, Keys)| {
            let line = self.at(name.span().start);
            if keys.get("fifo").is_some_and(|it| it.get_ref().is_table()) {
                let quoted = format!("a name with a dot needs quotes: \"{name}.fifo\"");
                return Err(Problem::at(line, quoted));
            }
            if name.as_ref().len() > NAME_BYTES_MAX {
                return Err(Problem::at(
                    line,
                    format!("a name may have at most {NAME_BYTES_MAX} bytes"),
                ));
            }
            Ok(Named {
                name: name.into_inner(),
                line,
                value: read(self.section(line, keys))?,
            })
        };
        all.into_iter().map(read).collect()
    }
}

pub(super) struct Section {
    pub line: usize,
    /// Those whose values are text.
    pub keys: Vec<Named<String>>,
    others: Vec<Named<Value>>,
}

impl Section {
    pub fn allow(&self, known: &[&str]) -> Result<(), Problem> {
        let texts = self.keys.iter().map(|it| (&*it.name, it.line, true));
        let others = self.others.iter().map(|it| (&*it.name, it.line, false));
        for (name, line, is_text) in texts.chain(others) {
            if !known.contains(&name) {
                let known = known.join(", ");
                return Err(Problem::at(
                    line,
                    format!("unknown key `{name}`; this section takes {known}"),
                ));
            }
            if !is_text && !LISTS_AND_FLAGS.contains(&name) {
                return Err(Problem::at(line, format!("{name} must be text, in quotes")));
            }
        }
        Ok(())
    }

    pub fn find(&self, key: &str) -> Option<&Named<String>> {
        self.keys.iter().find(|it| it.name == key)
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.find(key).map(|it| it.value.clone())
    }

    pub fn require(&self, key: &str) -> Result<String, Problem> {
        self.get(key)
            .ok_or_else(|| Problem::at(self.line, format!("this section needs `{key}`")))
    }

    /// The position in `keys` and the value of the only one that is given.
    pub fn one_of(&self, keys: &[&str]) -> Result<(usize, String), Problem> {
        let mut given = keys
            .iter()
            .enumerate()
            .filter_map(|(at, key)| Some((at, self.get(key)?)));
        match (given.next(), given.next()) {
            (Some(only), None) => Ok(only),
            _ => Err(Problem::at(
                self.line,
                format!("this section needs exactly one of {}", keys.join(", ")),
            )),
        }
    }

    /// The value in lower case. The first choice is the default.
    pub fn choice(&self, key: &str, choices: &[&'static str]) -> Result<&'static str, Problem> {
        let Some(Named { line, value, .. }) = self.find(key) else {
            return Ok(choices[0]);
        };
        let found = choices
            .iter()
            .copied()
            .find(|it| it.eq_ignore_ascii_case(value));
        found.ok_or_else(|| {
            Problem::at(
                *line,
                format!("{key} must be one of {}", choices.join(", ")),
            )
        })
    }

    pub fn duration(&self, key: &str) -> Result<Duration, Problem> {
        self.find(key).map_or(Ok(Duration::ZERO), |it| {
            parse_duration(&it.value).map_err(|error| Problem::at(it.line, error))
        })
    }

    pub fn flag(&self, key: &str) -> Result<bool, Problem> {
        match self.others.iter().find(|it| it.name == key) {
            None => Ok(false),
            Some(given) => (given.value.as_bool()).ok_or_else(|| {
                Problem::at(
                    given.line,
                    format!("{key} must be true or false, without quotes"),
                )
            }),
        }
    }

    /// A list of names, or one name. It is empty if the key is not given.
    pub fn names(&self, key: &str) -> Result<Vec<String>, Problem> {
        let Some(Named { line, value, .. }) = self.others.iter().find(|it| it.name == key) else {
            return Ok(Vec::new());
        };
        let items = value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice);
        let names: Option<Vec<_>> = items
            .iter()
            .map(|it| it.as_str().map(String::from))
            .collect();
        names.filter(|it| !it.is_empty()).ok_or_else(|| {
            Problem::at(
                *line,
                format!("{key} must list names, such as [\"order_id\"]"),
            )
        })
    }

    pub fn url(&self) -> Result<Url, Problem> {
        let (at, text) = self.one_of(&["url", "url_env"])?;
        Ok([Url::Plain, Url::Variable][at](text))
    }
}
