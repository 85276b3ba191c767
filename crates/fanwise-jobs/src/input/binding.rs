//! Ties a job's inputs to logs, in the same edit that stores its definition: they collect from that moment.

use std::collections::BTreeMap;

use fanwise_engine::Edit;
use fanwise_model::{Api, Catalog, Change, Id, Ordering, Reader, Topic};

use crate::Problem;
use crate::definition::{
    Definition, Destination, InputOrigin, Resolved, Stream, default_dead_letter_queue,
};
use crate::store::{Binding, Keys};

/// Finds each input but those from Kafka, and checks that the job can use all the topics and queues that it names.
pub(crate) fn resolve(
    catalog: &Catalog,
    definition: &Definition,
    keys: Option<Keys>,
) -> Result<Vec<Option<Resolved>>, Problem> {
    let find = |stream: &Stream, line| {
        stream
            .find(catalog)
            .map_err(|error| Problem::at(line, error))
    };
    let inputs: Vec<Option<Resolved>> = definition
        .inputs
        .iter()
        .map(|it| match &it.value.origin {
            InputOrigin::Stream(stream) => find(stream, it.line).map(Some),
            InputOrigin::Kafka(_) => Ok(None),
        })
        .collect::<Result<_, _>>()?;
    for (input, found) in definition.inputs.iter().zip(&inputs) {
        let Some(Resolved::Queue(queue)) = found else {
            continue;
        };
        let own = keys.map(|it| it.queue_log(&queue.meta.key));
        let suffix = format!("/queue/{}", queue.meta.key);
        let mut logs = catalog.topics.with_prefix("jobs/", None).map(|it| &it.meta);
        if let Some(other) =
            logs.find(|it| it.key.ends_with(&suffix) && Some(&it.key) != own.as_ref())
        {
            let message = format!(
                "the job {} already takes this queue's messages; two jobs can share a topic",
                other.name
            );
            return Err(Problem::at(input.line, message));
        }
        if definition.dead_letter.is_none()
            && queue.meta.name == default_dead_letter_queue(&definition.name)
        {
            return Err(Problem::at(
                input.line,
                "a job cannot read its own dead-letter queue",
            ));
        }
    }
    let outputs = definition
        .outputs
        .iter()
        .filter_map(|output| match &output.value.destination {
            Destination::Stream { stream, .. } => Some((stream, output.line)),
            Destination::Database(_) => None,
        });
    for (stream, line) in
        outputs.chain(definition.dead_letter.iter().map(|it| (&it.value, it.line)))
    {
        let id = find(stream, line)?.meta().id;
        if inputs.iter().flatten().any(|it| it.meta().id == id) {
            return Err(Problem::at(
                line,
                format!("the job would read what it writes to the {stream}"),
            ));
        }
        let is_input = |key: &str| inputs.iter().flatten().any(|it| it.meta().key == key);
        if let Some(subscription) = catalog.subscriptions_of(id).find(|it| is_input(&it.queue)) {
            let message = format!(
                "the job would read what it writes to the {stream}, to which {} is subscribed",
                subscription.queue
            );
            return Err(Problem::at(line, message));
        }
    }
    Ok(inputs)
}

/// Gives each input its log, and makes the job a reader of it.
pub(crate) fn bind(
    edit: &mut Edit,
    definition: &Definition,
    keys: Keys,
) -> Result<Vec<Binding>, Problem> {
    let mut bindings = Vec::<Binding>::new();
    for (input, found) in
        (definition.inputs.iter()).zip(resolve(edit.catalog(), definition, Some(keys))?)
    {
        let (topic, queue) = match found {
            None => {
                let key =
                    keys.kafka_log(&input.key(), input.value.kafka().map_or("", |it| &it.topic));
                (hidden_log(edit, key, &definition.name), None)
            }
            Some(Resolved::Topic(topic)) => (topic.meta.id, None),
            Some(Resolved::Queue(queue)) => {
                let key = Some(queue.meta.key.clone());
                let shared = bindings.iter().find(|it| it.queue == key);
                let create = || hidden_log(edit, keys.queue_log(&queue.meta.key), &definition.name);
                (shared.map_or_else(create, |it| it.topic), key)
            }
        };
        bindings.push(Binding { topic, queue });
    }
    for reader in readers(definition, &bindings, keys) {
        edit.push(Change::PutReader(reader));
    }
    Ok(bindings)
}

/// One reader for each log. It keeps what has been read for as long as any input of that log asks.
pub(crate) fn readers(definition: &Definition, bindings: &[Binding], keys: Keys) -> Vec<Reader> {
    let mut keeps = BTreeMap::<Id, u64>::new();
    for (input, binding) in definition.inputs.iter().zip(bindings) {
        let keep = keeps.entry(binding.topic).or_default();
        *keep = u64::try_from(input.value.keep.as_millis())
            .unwrap_or(u64::MAX)
            .max(*keep);
    }
    let reader = |(topic, keep)| Reader::new(keys.reader(topic), topic, keep);
    keeps.into_iter().map(reader).collect()
}

/// Finds or makes a topic that only the job knows of.
pub(crate) fn hidden_log(edit: &mut Edit, key: String, job: &str) -> Id {
    if let Some(topic) = edit.catalog().topics.get(&key) {
        return topic.meta.id;
    }
    let meta = edit.new_meta(Api::Jobs, key, job.into());
    let id = meta.id;
    edit.push(Change::PutTopic(Topic {
        meta,
        ordering: Ordering::Unordered,
        archive: None,
    }));
    id
}
