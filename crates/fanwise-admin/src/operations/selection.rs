//! Deletes, releases or moves the messages that an operator chose: by their positions, or all that a search finds.

use fanwise_engine::Delivery;
use fanwise_engine::cluster::ShardId;
use fanwise_model::{Intervention, MessageChange, Queue};

use super::render::batch_size;
use super::search::Search;
use super::{Destination, wrong_cursor};
use crate::Admin;
use crate::api::{Refusal, Selection, SelectionPage};
use crate::reply::Result;

/// For one commit, so that the queue's consumers never wait long.
const POSITIONS_MAX: usize = 1000;

impl Admin {
    /// A redrive's destination comes from the selection.
    pub(crate) async fn act_on(
        &self,
        queue: &Queue,
        change: MessageChange,
        selection: Selection,
    ) -> Result<SelectionPage> {
        let (positions, mut page) = self.select(queue, &selection).await?;
        page.matched = positions.len() as u64;
        if selection.dry_run {
            return Ok(page);
        }
        let to = selection.to.map(|name| self.find_destination(&name));
        let (id, takes_in_flight) = (queue.meta.id, selection.force);
        let outcomes = match (to.transpose()?, change) {
            (Some(Destination::Topic(topic)), MessageChange::Move(_)) => {
                (self.move_to_topic(queue, &positions, &topic, takes_in_flight)).await?
            }
            (to, change) => {
                let intervention = Intervention {
                    change: self.complete(queue, change, to)?,
                    takes_in_flight,
                };
                let mut outcomes = Vec::new();
                for positions in positions.chunks(POSITIONS_MAX) {
                    outcomes.extend(self.engine.intervene(id, positions, &intervention).await?);
                }
                outcomes
            }
        };
        for outcome in outcomes {
            match outcome {
                Ok(()) => page.done += 1,
                Err(cause) => *page.skipped.entry(cause).or_default() += 1,
            }
        }
        Ok(page)
    }

    /// Checks that the queue allows the change, and gives a move its destination.
    fn complete(
        &self,
        queue: &Queue,
        change: MessageChange,
        to: Option<Destination>,
    ) -> Result<MessageChange> {
        let rule = queue.dead_letter.as_ref();
        match (change, to) {
            (MessageChange::Move(_), None) => {
                self.move_destination(queue, None).map(MessageChange::Move)
            }
            (MessageChange::Move(_), Some(Destination::Queue(to))) => self
                .move_destination(queue, Some(to))
                .map(MessageChange::Move),
            (_, Some(_)) => Err(Refusal::invalid("only a redrive takes `to`")),
            (MessageChange::DeadLetter, _)
                if rule.is_none_or(|it| self.engine.queue(&it.queue).is_none()) =>
            {
                Err(Refusal::conflict(format!(
                    "{} has no dead-letter queue; give it one in its settings",
                    queue.meta.name
                )))
            }
            (change, _) => Ok(change),
        }
    }

    /// Gives the positions in rising order, and a page with its cursors.
    async fn select(
        &self,
        queue: &Queue,
        selection: &Selection,
    ) -> Result<(Vec<u64>, SelectionPage)> {
        let mut search = Search::new(selection.search.as_deref(), selection.group.as_deref());
        search.id = selection.id.as_deref();
        let ways = [
            !selection.positions.is_empty(),
            !search.is_empty(),
            selection.all,
        ];
        match ways {
            [true, false, false] => Ok((parse_positions(&selection.positions)?, <_>::default())),
            [false, true, false] | [false, false, true] => {
                self.find_positions(queue, &search, selection.cursor.as_deref())
                    .await
            }
            _ => Err(Refusal::invalid(
                "choose messages in one way: by `positions`, by `id`, `search` or `group`, or with `all`",
            )),
        }
    }

    /// The cursor holds a position, and where each shard's part of the queue ended at the first call.
    async fn find_positions(
        &self,
        queue: &Queue,
        search: &Search<'_>,
        cursor: Option<&str>,
    ) -> Result<(Vec<u64>, SelectionPage)> {
        let id = queue.meta.id;
        let numbers = match cursor {
            Some(text) => text.split('.').map(|it| it.parse().ok()).collect(),
            None => Some([vec![0], self.engine.next_positions(id).await?].concat()),
        };
        let Some([start, ends @ ..]) = numbers.as_deref().filter(|it| it.len() > 1) else {
            return Err(wrong_cursor());
        };
        let is_old = |at: u64| {
            // A single server that was restored from a cluster has one end for the positions of all shards.
            let end = ends.iter().find(|it| ShardId::of(**it) >= ShardId::of(at));
            end.is_some_and(|end| at < *end)
        };
        let is_before_end = |at: u64| Some(&at) < ends.last();
        let mut positions = Vec::new();
        let collect = |delivery: Delivery| {
            let position = delivery.entry.receipt.position;
            if is_old(position) && search.finds(self, queue, &delivery) {
                positions.push(position);
            }
            is_before_end(position)
        };
        let batch = batch_size(self.engine.queue_stats(id).await?.depth);
        let scanned = self.scan(id, *start, batch, collect).await?;
        let cursor_at = |position: u64| {
            Vec::from_iter([&position].into_iter().chain(ends).map(u64::to_string)).join(".")
        };
        let page = SelectionPage {
            cursor: scanned.next.filter(|it| is_before_end(*it)).map(cursor_at),
            start: Some(cursor_at(0)),
            ..SelectionPage::default()
        };
        Ok((positions, page))
    }
}

fn parse_positions(given: &[String]) -> Result<Vec<u64>> {
    if given.len() > POSITIONS_MAX {
        return Err(Refusal::invalid(format!(
            "give at most {POSITIONS_MAX} positions"
        )));
    }
    let parse = |it: &String| {
        (it.parse()).map_err(|_| Refusal::invalid(format!("{it:?} is not a message's position")))
    };
    let mut positions = given.iter().map(parse).collect::<Result<Vec<u64>>>()?;
    positions.sort_unstable();
    positions.dedup();
    Ok(positions)
}
