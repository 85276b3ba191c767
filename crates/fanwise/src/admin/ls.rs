//! `fanwise ls`.

use std::collections::HashMap;

use anyhow::Result;
use fanwise_admin::api::{Overview, Queue, Service, Subscription, Topic};
use fanwise_jobs::Status;

use super::Client;
use super::output::{say, say_json, span, table};

#[derive(clap::Args)]
pub struct Options {
    /// Lists only what has this in its name or id
    text: Option<String>,
}

pub async fn run(client: &Client, options: Options, json: bool) -> Result<()> {
    let mut all: Overview = client.get(&["overview"]).await?;
    let topic_names = all.topics.iter().map(|it| (it.id.clone(), it.name.clone()));
    let topic_names: HashMap<_, _> = topic_names.collect();
    let wanted = options.text.unwrap_or_default().to_lowercase();
    select(&mut all.topics, &wanted, |it| [&it.name, &it.id]);
    select(&mut all.subscriptions, &wanted, |it| [&it.name, &it.id]);
    select(&mut all.queues, &wanted, |it| [&it.name, &it.id]);
    select(&mut all.jobs, &wanted, |it| [&it.status.name; 2]);
    if json {
        return Ok(say_json(&all)?);
    }
    let tables = [
        (!all.topics.is_empty()).then(|| topics(&all.topics)),
        (!all.subscriptions.is_empty()).then(|| subscriptions(&all.subscriptions, &topic_names)),
        (!all.queues.is_empty()).then(|| queues(&all.queues)),
        (!all.jobs.is_empty()).then(|| jobs(all.jobs.iter().map(|it| &it.status))),
    ];
    match tables.into_iter().flatten().collect::<Vec<_>>() {
        none if none.is_empty() => eprintln!("no topics, queues or jobs to list"),
        tables => say(tables.join("\n\n"))?,
    }
    Ok(())
}

/// Keeps the items with `wanted` in their name or id, and sorts them by name.
fn select<T>(items: &mut Vec<T>, wanted: &str, name_and_id: fn(&T) -> [&String; 2]) {
    items.retain(|item| {
        name_and_id(item)
            .iter()
            .any(|it| it.to_lowercase().contains(wanted))
    });
    items.sort_by_cached_key(|item| name_and_id(item)[0].clone());
}

fn kind(api: Service, is_fifo: bool) -> String {
    format!("{api}{}", if is_fifo { " fifo" } else { "" })
}

fn topics(topics: &[Topic]) -> String {
    let row = |it: &Topic| {
        [
            it.name.clone(),
            kind(it.api, it.fifo),
            it.counters.published.to_string(),
            it.counters.deduplicated.to_string(),
            it.counters.unmatched.to_string(),
            it.counters.undeliverable.to_string(),
        ]
    };
    table(
        [
            "TOPIC",
            "KIND",
            ">PUBLISHED",
            ">DUPLICATES",
            ">UNMATCHED",
            ">UNDELIVERABLE",
        ],
        topics.iter().map(row),
    )
}

fn subscriptions(subscriptions: &[Subscription], topic_names: &HashMap<String, String>) -> String {
    let row = |it: &Subscription| {
        let filter = it.filter.as_ref().map_or("-", |it| &it.text);
        [
            it.name.clone(),
            topic_names.get(&it.topic).unwrap_or(&it.topic).clone(),
            it.state.to_string(),
            filter.lines().map(str::trim).collect::<Vec<_>>().join(" "),
        ]
    };
    table(
        ["SUBSCRIPTION", "OF TOPIC", "STATE", "FILTER"],
        subscriptions.iter().map(row),
    )
}

fn queues(queues: &[Queue]) -> String {
    let row = |it: &Queue| {
        [
            it.name.clone(),
            kind(it.api, it.fifo),
            it.depth.visible.to_string(),
            it.depth.in_flight.to_string(),
            it.depth.delayed.to_string(),
            it.blocked_groups.to_string(),
            span(it.oldest_age_ms),
        ]
    };
    table(
        [
            "QUEUE",
            "KIND",
            ">WAITING",
            ">IN FLIGHT",
            ">DELAYED",
            ">BLOCKED GROUPS",
            ">OLDEST",
        ],
        queues.iter().map(row),
    )
}

pub fn jobs<'a>(jobs: impl IntoIterator<Item = &'a Status>) -> String {
    let row = |it: &Status| {
        let written: u64 = it.outputs.iter().map(|it| it.written).sum();
        [
            it.name.clone(),
            it.state.to_string(),
            it.backlog.to_string(),
            span(it.watermark_delay_ms),
            written.to_string(),
        ]
    };
    table(
        ["JOB", "STATE", ">BACKLOG", ">DELAY", ">WRITTEN"],
        jobs.into_iter().map(row),
    )
}
