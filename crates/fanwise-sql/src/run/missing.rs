//! Finds the fields that a query reads and no event has had, which are most often misspelt.

use super::Event;
use crate::error::{nearest, shorten};
use crate::json::read_record;
use crate::plan::{Graph, Slot};
use crate::system::{ARRIVAL_FIELD, PROCESSED_FIELD};
use crate::value::{Text, Value, folded, same_name};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, fmt};

/// While a field is missing, an input's first events are read whole for their names, and after them one in so many.
const FIRST_SAMPLES: u64 = 100;
const SAMPLE_EVERY: u64 = 1024;

/// A field that the query reads and no event has had. It displays as a warning.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MissingField {
    /// As the query spells it, with dots if it is nested.
    pub name: String,
    /// None if it is read from a step.
    pub input: Option<String>,
    /// The most similar field that an event did have, if one is similar at all.
    pub nearest: Option<String>,
    /// Whether there has been an event to look at.
    pub has_events: bool,
    /// Whether the query has it in double quotes, and so may mean text.
    pub is_quoted: bool,
}

impl fmt::Display for MissingField {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = &self.name;
        let of = self.input.as_ref().map(|it| format!(" of {it}"));
        let of = of.unwrap_or_default();
        write!(f, "no event{of} has had the field {name}, so it is null")?;
        if same_name(name, ARRIVAL_FIELD) || same_name(name, PROCESSED_FIELD) {
            write!(
                f,
                "; it is the arrival time, which an event in a file has only if it has the field {ARRIVAL_FIELD}"
            )?;
        } else if self.is_quoted {
            write!(f, "; for text write '{name}', in single quotes")?;
        }
        let mut nearest = self.nearest.iter();
        nearest.try_for_each(|it| write!(f, "; the nearest field is {it}"))
    }
}

struct Sought {
    report: MissingField,
    path: Vec<Text>,
    /// For each input that can have it: the slot that holds it or the whole event, and how much of `path` that is.
    slots: Vec<Option<(usize, usize)>>,
}

pub(super) struct MissingFields {
    sought: Vec<Sought>,
    /// For each input, the events so far.
    events: Vec<u64>,
}

impl MissingFields {
    pub fn new(graph: &Graph) -> Self {
        let (mut sought, mut known) = (Vec::new(), BTreeSet::new());
        for field in graph.expected.of_events() {
            let name = field.path.join(".");
            if !known.insert((field.input, folded(&name).collect::<String>())) {
                continue;
            }
            let slots = graph.streams.iter().enumerate().map(|(input, stream)| {
                let slot = stream.layout.slots.iter().position(|slot| match slot {
                    Slot::Field(name) => {
                        field.input == Some(input) && same_name(name, &field.path[0])
                    }
                    slot => field.input.is_none() && *slot == Slot::Whole,
                });
                Some((slot?, usize::from(field.input.is_some())))
            });
            let report = MissingField {
                name,
                input: field.input.map(|it| graph.inputs[it].name.clone()),
                nearest: None,
                has_events: false,
                is_quoted: field.path.len() == 1 && field.span.of(&graph.query).starts_with('"'),
            };
            sought.push(Sought {
                report,
                path: field.path.clone(),
                slots: slots.collect(),
            });
        }
        Self {
            sought,
            events: vec![0; graph.inputs.len()],
        }
    }

    pub fn report(&self) -> impl Iterator<Item = &MissingField> {
        self.sought.iter().map(|it| &it.report)
    }

    pub fn resume(&mut self, earlier: &[MissingField]) {
        self.sought.retain_mut(|Sought { report, .. }| {
            let is_same = |it: &&MissingField| it.name == report.name && it.input == report.input;
            let found = earlier.iter().find(is_same);
            found.map(|it| *report = it.clone()).is_some()
        });
    }

    /// Looks at an event, which was decoded into `row`.
    #[inline]
    pub fn observe(&mut self, event: &Event, row: &[Value]) {
        if !self.sought.is_empty() {
            self.search(event, row);
        }
    }

    fn search(&mut self, event: &Event, row: &[Value]) {
        let count = &mut self.events[event.input];
        *count += 1;
        let is_sample = *count <= FIRST_SAMPLES || count.is_multiple_of(SAMPLE_EVERY);
        let mut whole = None;
        self.sought.retain_mut(|sought| {
            let Some((slot, depth)) = sought.slots[event.input] else {
                return true;
            };
            sought.report.has_events = true;
            let path = sought.path[depth..].iter();
            if !path.fold(&row[slot], |it, name| it.field(name)).is_null() {
                return false;
            }
            !is_sample
                || sought.is_absent(whole.get_or_insert_with(|| match event.cells {
                    Some(cells) => cells.to_record().into(),
                    None => read_record(event.json).unwrap_or_default(),
                }))
        });
    }
}

impl Sought {
    /// Tells an absent field from a null one, and notes the nearest name where the path breaks off.
    fn is_absent(&mut self, event: &Value) -> bool {
        let mut value = event;
        for (depth, name) in self.path.iter().enumerate() {
            let Value::Record(record) = value else {
                return true;
            };
            if let Some(inner) = record.get(name) {
                value = inner;
                continue;
            }
            let prefix: String = self.path[..depth]
                .iter()
                .map(|it| format!("{it}."))
                .collect();
            let earlier = self
                .report
                .nearest
                .as_deref()
                .and_then(|it| it.strip_prefix(&prefix));
            // Another event matched more of the path.
            if earlier.is_some_and(|it| it.starts_with(&format!("{name}."))) {
                return true;
            }
            let names = record.names.iter().map(Text::as_str).chain(earlier);
            let found = nearest(name, names.filter(|it| is_near(name, it)))
                .map(|(_, it)| shorten(&format!("{prefix}{it}")));
            self.report.nearest = found.or(self.report.nearest.take());
            return true;
        }
        false
    }
}

/// Whether one name may be the other misspelt or cut short.
fn is_near(written: &str, field: &str) -> bool {
    let [mut shorter, mut longer] = [written, field].map(|it| String::from_iter(folded(it)));
    if shorter.len() > longer.len() {
        std::mem::swap(&mut shorter, &mut longer);
    }
    let length = longer.chars().count();
    let edits = nearest(written, [field]).map_or(length, |(edits, _)| edits);
    edits < length && edits <= length.div_ceil(3) || shorter.len() >= 3 && longer.contains(&shorter)
}
