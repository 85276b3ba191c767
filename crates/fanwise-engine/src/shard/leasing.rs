//! Leases messages only as far as there is memory for their bodies, so that none waits for memory while it is hidden.

use std::sync::Arc;
use std::time::Duration;

use fanwise_account::{Account, Budget, Holder, Reservation};
use fanwise_broker::Broker;
use fanwise_model::{Entry, Id, MESSAGE_BYTES_MAX, Purpose, Receive, Time};
use tokio::time::timeout;

use super::Encoded;
use crate::Result;

/// A body is in memory as it was read, as it was decoded, and as it is sent.
const BODY_COPIES: u64 = 3;

/// A message's ids, attributes and envelope.
const MESSAGE_BYTES: u64 = 1 << 10;

/// An answer that takes no more is part of its connection's memory. So small receives never wait.
const UNCOUNTED_BYTES: u64 = 24 << 10;

/// How long work waits for memory before it is refused, unless it is a long poll that may wait longer.
pub(crate) const MEMORY_WAIT: Duration = Duration::from_secs(2);

/// What one receive got.
#[derive(Default)]
pub(crate) struct Leased {
    pub entries: Vec<Entry>,
    pub memory: Option<Reservation>,
    /// The memory that the first message needs, if there is one and no room for it.
    pub lacks: Option<u64>,
}

impl Leased {
    /// Whether there was no message to take.
    pub fn is_idle(&self) -> bool {
        self.entries.is_empty() && self.lacks.is_none()
    }
}

/// Which budget received messages count against, and how much.
pub(crate) struct Meter<'a> {
    budget: &'a Budget,
    holder: Holder,
    per_receive: u64,
    per_message: u64,
    uncounted: u64,
    /// Whether each message is done with by itself.
    is_split: bool,
}

impl<'a> Meter<'a> {
    pub fn new(account: &'a Account, purpose: Purpose, queue: Id) -> Self {
        let of_queue = |budget, per_receive, per_message| Self {
            budget,
            holder: Holder::Resource(queue),
            per_receive,
            per_message: MESSAGE_BYTES + per_message,
            uncounted: 0,
            is_split: purpose == Purpose::Push,
        };
        match purpose {
            Purpose::Answer => Self {
                holder: Holder::Unnamed,
                uncounted: UNCOUNTED_BYTES,
                ..of_queue(&account.answers, 0, 0)
            },
            Purpose::Push => of_queue(&account.posts, 0, account.sizes().post_bytes()),
            Purpose::Trigger => of_queue(&account.posts, account.sizes().post_bytes(), 0),
            Purpose::Job => of_queue(&account.jobs, 0, 0),
        }
    }

    pub fn of(account: &'a Account, request: &Receive) -> Self {
        Self::new(account, request.purpose, request.queue)
    }

    fn cost(&self, count: usize, bytes: usize) -> u64 {
        let messages = self.per_message.saturating_mul(count as u64);
        (self.per_receive.saturating_add(messages))
            .saturating_add(BODY_COPIES.saturating_mul(bytes as u64))
    }

    fn cost_of<'e>(&self, entries: impl ExactSizeIterator<Item = &'e Entry>) -> u64 {
        self.cost(entries.len(), entries.map(|it| it.size as usize).sum())
    }

    /// The request, cut down to what fits in `room`. It still takes at least one message.
    pub fn within(&self, request: &Receive, room: u64) -> Receive {
        let fitting = room.saturating_sub(self.per_receive) / 2 / self.per_message;
        let max = request.max.min(fitting.max(1) as usize);
        let bytes = (room.saturating_sub(self.cost(max, 0)) / BODY_COPIES) as usize;
        Receive {
            max,
            bytes_max: Some(request.bytes_max.map_or(bytes, |it| it.min(bytes))),
            ..request.clone()
        }
    }

    /// Receives what there is room for. `reserved` is what the receive has waited for.
    pub fn lease(
        &self,
        broker: &mut Broker,
        now: Time,
        request: &Receive,
        reserved: Option<Reservation>,
    ) -> Result<Leased> {
        let in_hand = reserved.as_ref().map_or(0, Reservation::amount);
        let room = (in_hand + self.budget.available_to(&self.holder)).max(self.uncounted);
        let entries =
            if self.cost(request.max, request.max.saturating_mul(MESSAGE_BYTES_MAX)) <= room {
                broker.receive(now, request)?
            } else {
                let first = broker
                    .next_size(now, request)?
                    .map(|it| self.cost(1, it as usize));
                if let Some(lacks) = first.filter(|it| *it > room && request.max > 0) {
                    return Ok(Leased {
                        lacks: Some(lacks),
                        ..Leased::default()
                    });
                }
                // Room for many messages' ids would be wasted on large bodies.
                let max = first
                    .map_or(usize::MAX, |it| (room / it) as usize)
                    .min(request.max);
                broker.receive(
                    now,
                    &self.within(
                        &Receive {
                            max,
                            ..request.clone()
                        },
                        room,
                    ),
                )?
            };
        let memory = self.charge(entries.iter(), reserved);
        Ok(Leased {
            entries,
            memory,
            lacks: None,
        })
    }

    /// Counts these messages, in place of what was reserved for them.
    pub fn charge<'e>(
        &self,
        entries: impl ExactSizeIterator<Item = &'e Entry>,
        reserved: Option<Reservation>,
    ) -> Option<Reservation> {
        let cost = Some(entries)
            .filter(|it| it.len() > 0)
            .map(|it| self.cost_of(it));
        let cost = cost.filter(|it| *it > self.uncounted)?;
        let mut memory = reserved.unwrap_or_else(|| self.budget.charge(&self.holder, 0));
        memory.set(cost);
        Some(memory)
    }

    /// Waits for this much memory, and counts a refusal if it does not come in time.
    pub async fn reserve(&self, bytes: u64, wait: Duration) -> Result<Reservation> {
        let reserved = timeout(wait, self.budget.reserve(&self.holder, bytes)).await;
        reserved.map_err(|_| self.budget.refuse(&self.holder).into())
    }

    /// Waits for the memory to read these messages.
    pub async fn reserve_for(&self, entries: &[Entry]) -> Result<Option<Reservation>> {
        match self.cost_of(entries.iter()) {
            cost if cost <= self.uncounted => Ok(None),
            cost => self.reserve(cost, MEMORY_WAIT).await.map(Some),
        }
    }

    /// Waits for the memory to receive from another node, where the messages' sizes are not known beforehand.
    pub async fn reserve_unseen(&self) -> Result<Reservation> {
        let part = self.budget.available_to(&self.holder) / 16;
        self.reserve(part.max(self.cost(1, MESSAGE_BYTES_MAX / 2)), MEMORY_WAIT)
            .await
    }

    /// Has the deliveries hold the memory for as long as they live.
    pub fn hand_over(&self, memory: Option<Reservation>, deliveries: &mut [Encoded]) {
        match memory {
            None => {}
            Some(mut memory) if self.is_split => deliveries.iter_mut().for_each(|it| {
                it.memory = Some(memory.split(self.cost(1, it.entry.size as usize)).into());
            }),
            Some(memory) => {
                let memory = Arc::new(memory);
                deliveries
                    .iter_mut()
                    .for_each(|it| it.memory = Some(memory.clone()));
            }
        }
    }
}
