//! Reference data, and its indexes for a plan's joins.

use super::Run;
use crate::error::StartError;
use crate::json::{FieldReader, read_record};
use crate::ops::Operator;
use crate::ops::expand::{Lookup, Rows, Table};
use crate::plan::{Graph, Layout, Plan, Slot};
use crate::value::{Value, same_name};

/// Tables by name. A run does not save them: restore it with the same ones.
#[derive(Clone, Debug, Default)]
pub struct References(Vec<(String, Vec<Value>)>);

impl References {
    /// Each of a plan's tables without rows, for a caller that gives them through [`Run::set_reference`].
    pub fn empty(plan: &Plan) -> Self {
        Self(
            plan.references()
                .map(|name| (name.into(), Vec::new()))
                .collect(),
        )
    }

    /// Adds or replaces a table. Each row is a JSON object.
    pub fn insert(
        &mut self,
        name: &str,
        rows: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<(), StartError> {
        let read = |(index, row): (usize, _)| {
            read_record(AsRef::as_ref(&row)).map_err(|reason| bad_row(name, index, reason))
        };
        let rows = rows
            .into_iter()
            .enumerate()
            .map(read)
            .collect::<Result<_, _>>()?;
        self.0.retain(|(known, _)| !same_name(known, name));
        self.0.push((name.into(), rows));
        Ok(())
    }

    /// Says why a row could not be inserted, for a caller that knows where it came from.
    pub fn check_row(row: &[u8]) -> Result<(), String> {
        read_record(row).map(drop)
    }

    /// One table for each reference join, in the plan's order.
    pub(super) fn index(&self, graph: &Graph) -> Result<Vec<Table>, StartError> {
        let mut tables = vec![Table::default(); lookups(graph).count()];
        for (reference, layout) in graph.references.iter().enumerate() {
            let found = self.0.iter().find(|it| same_name(&it.0, &layout.name));
            let missing = || StartError::MissingReference(layout.name.to_string());
            let mut indexer = Indexer::of(graph, reference);
            for record in &found.ok_or_else(missing)?.1 {
                layout.fill(record, &mut indexer.row);
                indexer.insert_row()?;
            }
            indexer.finish().put_in(&mut tables);
        }
        Ok(tables)
    }
}

fn lookups(graph: &Graph) -> impl Iterator<Item = &Lookup> {
    graph.nodes.iter().filter_map(|node| match &node.operator {
        Operator::Lookup(lookup) => Some(lookup),
        _ => None,
    })
}

/// Builds an [`Index`] a row at a time. It keeps only the fields that the query reads.
pub struct Indexer<'a> {
    graph: &'a Graph,
    layout: &'a Layout,
    /// None if the query needs whole rows.
    fields: Option<FieldReader>,
    row: Vec<Value>,
    count: usize,
    tables: Vec<(&'a Lookup, Rows)>,
}

impl<'a> Indexer<'a> {
    /// `reference` is an index into [`Plan::references`].
    pub fn new(plan: &'a Plan, reference: usize) -> Self {
        Self::of(&plan.0, reference)
    }

    fn of(graph: &'a Graph, reference: usize) -> Self {
        let layout = &graph.references[reference];
        let wanted = (layout.slots.iter().zip(0..)).filter_map(|(slot, index)| match slot {
            Slot::Field(name) => Some((name.as_str(), index)),
            _ => None,
        });
        let own = lookups(graph).filter(|it| it.reference == reference);
        Self {
            graph,
            layout,
            fields: (!layout.needs_whole_events()).then(|| FieldReader::new(wanted)),
            row: vec![Value::Null; layout.slots.len()],
            count: 0,
            tables: own.map(|it| (it, Rows::default())).collect(),
        }
    }

    /// Adds a JSON object.
    pub fn push(&mut self, json: &[u8]) -> Result<(), StartError> {
        let read = match &mut self.fields {
            Some(fields) => fields.read(json, &mut self.row),
            None => read_record(json).map(|it| self.layout.fill(&it, &mut self.row)),
        };
        read.map_err(|reason| bad_row(&self.layout.name, self.count, reason))?;
        self.insert_row()
    }

    fn insert_row(&mut self) -> Result<(), StartError> {
        let refusal = |reason| bad_row(&self.layout.name, self.count, reason);
        self.layout.convert(&mut self.row).map_err(refusal)?;
        for (lookup, table) in &mut self.tables {
            let inserted = lookup.insert(table, &self.row);
            inserted.map_err(|it| refusal(it.into_run_error(&self.graph.query).to_string()))?;
        }
        self.count += 1;
        Ok(())
    }

    /// About how many bytes the index takes so far.
    pub fn memory(&self) -> usize {
        self.tables.iter().map(|(_, table)| table.memory()).sum()
    }

    pub fn finish(self) -> Index {
        let shared = |(lookup, rows): (&Lookup, Rows)| (lookup.table, rows.into());
        Index(self.tables.into_iter().map(shared).collect())
    }
}

/// One reference table, indexed for each of a plan's joins with it. Clones share the rows.
#[derive(Clone)]
pub struct Index(Vec<(usize, Table)>);

impl Index {
    fn put_in(&self, tables: &mut [Table]) {
        for (at, table) in &self.0 {
            tables[*at] = table.clone();
        }
    }
}

impl Run {
    /// Joins with this version of a table from now on. It must be indexed for this run's plan, and is not saved.
    pub fn set_reference(&mut self, index: &Index) {
        index.put_in(&mut self.workspace.tables);
    }
}

fn bad_row(name: &str, index: usize, reason: String) -> StartError {
    StartError::BadReference {
        name: name.into(),
        row: index + 1,
        reason,
    }
}
