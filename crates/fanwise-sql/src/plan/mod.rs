//! Turns a query into a graph of operators over rows of slots.

mod aggregate;
mod analytic;
mod anomaly;
mod bind;
mod call;
mod fields;
mod first_release;
mod graph;
mod group;
mod join;
mod layout;
mod metadata;
mod pattern;
mod scope;
mod script;
mod select;
mod source;

pub(crate) use graph::{Graph, PipelinePlan, Stream, members};
pub(crate) use layout::{Layout, Slot};

use crate::error::{CompileError, Result};
use crate::script::Functions;
use crate::syntax::{self, Query, Statement};
use crate::time::{EARLY_TOLERANCE, to_duration};
use crate::value::{Text, same_name};
use scope::Relation;
use std::{sync::Arc, time::Duration};

/// A compiled query. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Plan(pub(crate) Arc<Graph>);

/// A stream that the query reads.
#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub name: String,
    pub has_timestamp_by: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    pub name: String,
    /// None when `*` makes the columns depend on each event.
    pub columns: Option<Vec<Text>>,
}

impl Plan {
    /// In order of first mention. [`Event::input`](crate::Event::input) is an index into these.
    pub fn inputs(&self) -> &[Input] {
        &self.0.inputs
    }

    /// The index of the input with this name, in any case.
    pub fn input_index(&self, name: &str) -> Option<usize> {
        self.inputs()
            .iter()
            .position(|input| same_name(&input.name, name))
    }

    /// The reference tables: whatever is joined with no time bound.
    pub fn references(&self) -> impl Iterator<Item = &str> {
        self.0.references.iter().map(|layout| layout.name.as_str())
    }

    /// What the query reads of the events of one of its [`Plan::inputs`].
    pub fn selection(&self, input: usize) -> Selection {
        let layout = &self.0.streams[input].layout;
        match layout.needs_whole_events() {
            true => Selection::All,
            false => Selection::Only(layout.fields().map(|(name, _)| name.into()).collect()),
        }
    }

    /// The fields of this input or reference table that `CREATE TABLE` makes strings.
    pub fn text_fields(&self, source: &str) -> Vec<Text> {
        let streams = self.0.streams.iter().map(|stream| &stream.layout);
        streams
            .chain(&self.0.references)
            .filter(|layout| same_name(&layout.name, source))
            .flat_map(|layout| &layout.declared)
            .filter(|(.., target)| *target == crate::eval::Type::Text)
            .map(|(name, ..)| name.clone())
            .collect()
    }

    /// In order of mention. [`Row::output`](crate::Row::output) is an index into these.
    pub fn outputs(&self) -> &[Output] {
        &self.0.outputs
    }

    /// The JavaScript that it was compiled with.
    pub fn functions(&self) -> &Functions {
        &self.0.functions
    }

    pub fn uses_timestamp_by(&self) -> bool {
        self.inputs().iter().any(|input| input.has_timestamp_by)
    }

    /// Whether the query calls `GetMetadataPropertyValue`. If not, events need no [`Metadata`](crate::Metadata).
    pub fn uses_metadata(&self) -> bool {
        self.0
            .streams
            .iter()
            .any(|stream| stream.layout.slots.iter().any(Slot::is_metadata))
    }

    /// Whether it uses `TIMESTAMP BY … OVER`, so that an output's timestamps rise only within each key.
    pub fn has_substreams(&self) -> bool {
        self.0.has_substreams()
    }

    /// The furthest that a row's timestamp can lie after that of an event which shaped it.
    pub fn reach(&self) -> Duration {
        to_duration(self.0.reach)
    }

    /// Rows stamped T or later are whole if the run reads every event that arrived at or after T minus this.
    pub fn read_back(&self) -> Duration {
        to_duration(
            self.0.reach
                + if self.uses_timestamp_by() {
                    EARLY_TOLERANCE
                } else {
                    0
                },
        )
    }
}

/// Compiles a query that calls no JavaScript.
pub fn compile(query: &str) -> Result<Plan, CompileError> {
    compile_with(query, &Functions::default())
}

/// Compiles a query that may call these functions.
pub fn compile_with(query: &str, functions: &Functions) -> Result<Plan, CompileError> {
    compile_partitioned(query, functions, Vec::new())
}

/// As [`compile_with`], where the inputs with these names read Kafka and so have partitions.
pub fn compile_partitioned(
    query: &str,
    functions: &Functions,
    inputs: Vec<Text>,
) -> Result<Plan, CompileError> {
    let query = query.strip_prefix('\u{feff}').unwrap_or(query);
    let graph = Graph {
        query: query.into(),
        functions: functions.clone(),
        partitioned: inputs,
        ..Graph::default()
    };
    plan(graph).map_err(|problem| problem.into_compile_error(query))
}

/// Plans twice. The first pass finds which fields each input must supply; only then are the widths of rows known.
fn plan(graph: Graph) -> Result<Plan> {
    let text = &graph.query.clone();
    let query = &syntax::parse(text)?;
    let mut planner = Planner {
        text,
        tables: &query.tables,
        graph,
        steps: Vec::new(),
        is_first_pass: true,
        substream_names: Vec::new(),
    };
    planner.query(query)?;
    planner.graph.forget_operators();
    (planner.steps, planner.is_first_pass) = (Vec::new(), false);
    planner.query(query)?;
    planner.graph.divide_into_pipelines();
    Ok(Plan(Arc::new(planner.graph)))
}

struct Planner<'q> {
    text: &'q str,
    /// What CREATE TABLE declares.
    tables: &'q [(syntax::Name, Vec<(syntax::Name, crate::eval::Type)>)],
    graph: Graph,
    steps: Vec<(Text, Relation)>,
    /// The first pass only finds which fields the query reads.
    is_first_pass: bool,
    /// For each key of TIMESTAMP BY OVER, the names that it goes by.
    substream_names: Vec<Vec<Text>>,
}

impl Planner<'_> {
    fn query(&mut self, query: &Query) -> Result {
        for statement in &query.statements {
            match statement {
                Statement::Output(union) => self.output(union)?,
                Statement::Step(name, union) => {
                    if self.steps.iter().any(|(known, _)| name.is(known)) {
                        return name
                            .span
                            .fail(format!("there is already a step named {}", name.text));
                    }
                    let relation = self.union(union)?;
                    self.steps.push((name.text.clone(), relation));
                }
            }
        }
        query
            .tables
            .iter()
            .try_for_each(|(name, columns)| self.declare(name, columns))?;
        self.check_substreams()
    }
}

/// The position of the item that is the same as `new`, which is added if there is none.
fn position_or_push<T>(items: &mut Vec<T>, new: T, is_same: impl Fn(&T, &T) -> bool) -> usize {
    let known = items.iter().position(|it| is_same(it, &new));
    known.unwrap_or_else(|| {
        items.push(new);
        items.len() - 1
    })
}

/// The fields of an event that a query reads.
#[derive(Clone, Debug)]
pub enum Selection {
    All,
    Only(Vec<Text>),
}
