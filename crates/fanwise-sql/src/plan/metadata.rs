//! Plans `GetMetadataPropertyValue(input, 'name')`.

use super::Slot;
use super::bind::{Binder, record};
use super::call::check_arguments;
use super::scope::{Shape, Source};
use crate::error::{Result, Span};
use crate::eval::{Expr, Op, Type};
use crate::syntax;
use crate::system::{ARRIVAL_FIELD, PARTITION, PARTITION_FIELD, PROCESSED_FIELD};
use crate::value::same_name;

/// The properties of Azure's inputs that a topic or queue has too. A group's name alone gives them as a record.
const GROUPS: [(&str, &[&str]); 2] = [
    (
        "EventHub",
        &[
            ARRIVAL_FIELD,
            PROCESSED_FIELD,
            PARTITION_FIELD,
            "Offset",
            "SequenceNumber",
            "PartitionKey",
        ],
    ),
    ("IoTHub", &["EnqueuedTime", "MessageId"]),
];

impl Binder<'_> {
    pub fn metadata(&mut self, expr: &syntax::Expr) -> Result<Expr> {
        check_arguments(expr, 2, 2)?;
        let Some(source) = expr.args[0].word().and_then(|word| self.scope.source(word)) else {
            return expr.args[0].span.fail("this must name an input in FROM");
        };
        let (written, span) = (self.constant(&expr.args[1])?.to_string(), expr.span);
        let written = written.replace(['[', ']'], "");
        let (group, name) = written.split_once('.').unwrap_or(("", &written));
        if same_name(group, "User") {
            let attributes = self.input_slot(source, Slot::Attributes, span)?;
            return Ok(attributes.field(name, span));
        }
        if let Some((_, names)) = GROUPS.iter().find(|(group, _)| same_name(group, &written)) {
            let mut fields = Vec::new();
            for &name in *names {
                let value = self.property(source, name, span)?;
                fields.extend(value.map(|value| (Some(name.into()), value)));
            }
            return Ok(record(fields, span));
        }
        self.property(source, name, span)?.ok_or_else(|| {
            let message = format!("topics, queues and files have no metadata {written}");
            expr.args[1].span.problem(message).help(
                "send it as a message attribute, and read it as 'User.NAME'; the other properties are EventId, \
                 GroupId, EventEnqueuedUtcTime, EventProcessedUtcTime, PartitionId, Offset and SequenceNumber",
            )
        })
    }

    fn is_partitioned(&self, source: &Source) -> bool {
        let mut names = self.graph.partitioned.iter();
        matches!(source.shape, Shape::Stream(input) if names.any(|it| same_name(it, &self.graph.inputs[input].name)))
    }

    fn property(&mut self, source: &Source, name: &str, span: Span) -> Result<Option<Expr>> {
        let is = |names: &[&str]| names.iter().any(|known| same_name(known, name));
        let slot = match () {
            _ if is(&["User"]) => Slot::Attributes,
            _ if is(&["EventId", "MessageId"]) => Slot::EventId,
            _ if is(&["GroupId", "MessageGroupId", "PartitionKey"]) => Slot::GroupId,
            _ if is(&[ARRIVAL_FIELD, PROCESSED_FIELD, "EnqueuedTime"]) => Slot::Arrival,
            _ if is(&["SequenceNumber", "Offset"]) => Slot::SequenceNumber,
            // Other inputs get no slot for it, since saved states hold rows of a fixed width.
            _ if is(&[PARTITION_FIELD]) && self.is_partitioned(source) => Slot::Partition,
            _ if is(&[PARTITION_FIELD]) => {
                return Ok(Some(Expr::leaf(Op::Literal(PARTITION.clone()), span)));
            }
            _ => return Ok(None),
        };
        let value = self.input_slot(source, slot, span)?;
        // Event Hubs gives an offset as text.
        Ok(Some(match is(&["Offset"]) {
            true => Expr {
                op: Op::Cast(Type::Text),
                args: vec![value],
                span,
            },
            false => value,
        }))
    }
}
