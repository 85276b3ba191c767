//! Plans what FROM names: inputs with their TIMESTAMP BY, steps, subqueries and APPLY.

use super::call::check_arguments;
use super::scope::{Relation, Scope, Shape};
use super::{Input, Layout, Planner, Slot, Stream};
use crate::error::{Result, Span};
use crate::eval::Type;
use crate::limits::{COLUMNS, INPUTS};
use crate::ops::{Operator, expand::Apply};
use crate::syntax::{self, Item, Name, Source};
use crate::system::ARRIVAL_FIELD;
use crate::value::{Text, same_name};

impl Planner<'_> {
    pub fn step(&self, name: &Name) -> Option<&Relation> {
        self.steps
            .iter()
            .find(|(known, _)| name.is(known))
            .map(|(_, relation)| relation)
    }

    pub fn input(&self, name: &Name) -> Option<usize> {
        self.graph
            .inputs
            .iter()
            .position(|input| name.is(&input.name))
    }

    pub fn scope_of(&self, source: &Source, relation: Relation) -> Scope {
        let width = match &relation.shape {
            Shape::Columns(names) => names.len(),
            Shape::Record => 1,
            // Room for every field that may yet be asked for.
            _ if self.is_first_pass => COLUMNS + 1,
            Shape::Stream(input) => self.graph.streams[*input].layout.slots.len(),
            Shape::Reference(reference) => self.graph.references[*reference].slots.len(),
        };
        let input = match relation.shape {
            Shape::Stream(input) => Some(&self.graph.streams[input].layout.name),
            Shape::Reference(reference) => Some(&self.graph.references[reference].name),
            _ => None,
        };
        let declared_text = (self.tables.iter())
            .filter(|(table, _)| input.is_some_and(|input| table.is(input)))
            .flat_map(|(_, columns)| columns)
            .filter(|(_, target)| *target == Type::Text)
            .map(|(column, _)| column.text.clone());
        let mut scope = Scope::new(
            relation.node,
            &source.alias.text,
            &source.name.text,
            relation.shape,
            width,
        );
        scope.sources[0].cast_to_text = relation.cast_to_text;
        scope.sources[0].cast_to_text.extend(declared_text);
        scope
    }

    pub fn stream_source(&mut self, source: &Source) -> Result<Scope> {
        let relation = match (&source.subquery, self.step(&source.name)) {
            (Some(union), _) => self.union(union)?,
            (None, Some(step)) => step.clone(),
            (None, None) => self.input_relation(&source.name)?,
        };
        if let Some(timestamp) = &source.timestamp_by {
            let stamped = relation
                .copy_of
                .map_or(relation.shape.clone(), Shape::Stream);
            let scope = self.scope_of(source, Relation::new(relation.node, stamped));
            self.timestamp_by(&scope, timestamp, &source.over)?;
        }
        Ok(self.scope_of(source, relation))
    }

    fn input_relation(&mut self, name: &Name) -> Result<Relation> {
        if self
            .graph
            .references
            .iter()
            .any(|reference| name.is(&reference.name))
        {
            let problem = name.span.problem(format!(
                "{} is joined as reference data, so it is not a stream",
                name.text
            ));
            return Err(problem.help("to join two streams, bound the time in ON: DATEDIFF(second, a, b) BETWEEN 0 AND 60"));
        }
        let input = self.input(name).unwrap_or(self.graph.inputs.len());
        if input == INPUTS {
            return name
                .span
                .fail(format!("a query may have at most {INPUTS} inputs"));
        }
        if input == self.graph.inputs.len() {
            let layout = Layout::new(&name.text, vec![Slot::Field(ARRIVAL_FIELD.into())]);
            self.graph.inputs.push(Input {
                name: name.text.to_string(),
                has_timestamp_by: false,
            });
            self.graph.streams.push(Stream {
                layout,
                timestamp: None,
                substream_keys: Vec::new(),
                node: None,
                span: name.span,
            });
        }
        Ok(Relation::new(
            self.graph.input_node(input),
            Shape::Stream(input),
        ))
    }

    fn timestamp_by(
        &mut self,
        scope: &Scope,
        expr: &syntax::Expr,
        over: &[syntax::Expr],
    ) -> Result {
        let Shape::Stream(input) = scope.sources[0].shape else {
            let help = "move it to the FROM that reads the input";
            return Err(expr
                .span
                .problem("TIMESTAMP BY applies to inputs, not to steps")
                .help(help));
        };
        let mut binder = self.binder(scope);
        let (timestamp, keys) = (binder.bind(expr)?, binder.bind_all(over)?);
        let stream = &mut self.graph.streams[input];
        if stream
            .timestamp
            .as_ref()
            .is_some_and(|known| *known != timestamp || stream.substream_keys != keys)
        {
            return expr.span.fail(format!(
                "{} is already read with a different TIMESTAMP BY",
                stream.layout.name
            ));
        }
        (stream.timestamp, stream.substream_keys) = (Some(timestamp), keys);
        self.graph.inputs[input].has_timestamp_by = true;
        self.substream_names
            .resize(self.substream_names.len().max(over.len()), Vec::new());
        for (index, key) in over.iter().enumerate() {
            let name = self.key_name(key);
            self.substream_names[index].push(name);
        }
        Ok(())
    }

    /// A column's own name, or any other expression's text.
    fn key_name(&self, key: &syntax::Expr) -> Text {
        key.path().last().map_or_else(
            || key.span.of(self.text).replace(' ', "").into(),
            |last| last.text.clone(),
        )
    }

    pub fn note_substream_aliases(&mut self, items: &[Item]) {
        for (item, alias) in items
            .iter()
            .filter_map(|item| Some((item, item.alias.as_ref()?)))
        {
            let name = self.key_name(&item.expr);
            for names in self
                .substream_names
                .iter_mut()
                .filter(|names| names.iter().any(|known| same_name(known, &name)))
            {
                names.push(alias.text.clone());
            }
        }
    }

    /// Each key of TIMESTAMP BY OVER is processed apart, so a clause that combines rows must name those keys.
    pub fn require_substream_keys<'a>(
        &self,
        keys: impl Iterator<Item = &'a syntax::Expr>,
        clause: &str,
        span: Span,
    ) -> Result {
        let given: Vec<_> = keys.map(|key| self.key_name(key)).collect();
        let is_given = |name: &Text| given.iter().any(|key| same_name(key, name));
        match self
            .substream_names
            .iter()
            .find(|names| !names.iter().any(is_given))
        {
            Some(names) => span.fail(format!(
                "{} is a key of TIMESTAMP BY OVER, so it must be in {clause}",
                names[0]
            )),
            None => Ok(()),
        }
    }

    pub fn check_substreams(&self) -> Result {
        let wanted = self.substream_names.len();
        match self
            .graph
            .streams
            .iter()
            .find(|stream| stream.substream_keys.len() != wanted)
        {
            Some(stream) => stream
                .span
                .fail("if one input has TIMESTAMP BY OVER, all need it, with as many keys"),
            None => Ok(()),
        }
    }

    /// CREATE TABLE.
    pub fn declare(&mut self, name: &Name, columns: &[(Name, Type)]) -> Result {
        let mut layouts = self
            .graph
            .streams
            .iter_mut()
            .map(|stream| &mut stream.layout)
            .chain(&mut self.graph.references);
        let Some(layout) = layouts.find(|layout| name.is(&layout.name)) else {
            let problem = name
                .span
                .problem(format!("the query reads no input named {}", name.text));
            return Err(problem.suggest(
                &name.text,
                self.graph.inputs.iter().map(|input| input.name.as_str()),
            ));
        };
        for (column, target) in columns {
            let slot = layout.slot(Slot::Field(column.text.clone()), column.span)?;
            layout
                .declared
                .extend((!self.is_first_pass).then(|| (column.text.clone(), slot, *target)));
        }
        Ok(())
    }

    pub fn apply(
        &mut self,
        scope: &mut Scope,
        call: &syntax::Expr,
        alias: &Name,
        outer: bool,
    ) -> Result {
        let over_record = call.calls("GetRecordProperties");
        if !over_record && !call.calls("GetArrayElements") {
            return call
                .span
                .fail("APPLY takes GetArrayElements(array) or GetRecordProperties(record)");
        }
        check_arguments(call, 1, 1)?;
        let (mut binder, arg) = (self.binder(scope), &call.args[0]);
        let (subject, names) = match over_record {
            true => (binder.bind_record(arg)?, ["PropertyName", "PropertyValue"]),
            false => (binder.bind(arg)?, ["ArrayIndex", "ArrayValue"]),
        };
        scope.node = self.graph.then(
            scope.node,
            Operator::Apply(Apply {
                subject,
                over_record,
                outer,
            }),
            call.span,
        )?;
        let shape = Shape::Columns(names.map(Text::from).into());
        scope.append(
            Scope::new(scope.node, &alias.text, &alias.text, shape, names.len()),
            alias,
        )
    }
}
