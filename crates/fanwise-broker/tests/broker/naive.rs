//! The rules of queues written as plainly as possible: lists, searched from the start.

use fanwise_model::{
    Accept, DEDUP_WINDOW, DeadLetterMoment, DedupScope, Id, Intervention, MessageChange, Millis,
    Ordering, Queue, Receipt, Skipped, Time, Unsettled,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub body: String,
    pub group: String,
    pub enqueued: Time,
    pub receives: u32,
    pub hidden_until: Option<Time>,
    /// Learnt from the broker at the first receive from this queue.
    pub position: Option<u64>,
    /// Whether it came from another queue, so that no delay applies to it.
    pub is_moved: bool,
}

#[derive(Clone)]
struct Seen {
    group: String,
    dedup_id: String,
    at: Time,
    number: u64,
}

#[derive(Clone, Default)]
pub struct Window(Vec<Seen>);

impl Window {
    pub fn original(
        &self,
        now: Time,
        ordering: Ordering,
        group: &str,
        dedup_id: &str,
    ) -> Option<u64> {
        let Ordering::Fifo(scope) = ordering else {
            return None;
        };
        let repeats = |it: &&Seen| {
            now < it.at + DEDUP_WINDOW
                && it.dedup_id == dedup_id
                && (scope == DedupScope::Resource || it.group == group)
        };
        self.0.iter().find(repeats).map(|it| it.number)
    }

    pub fn remember(&mut self, at: Time, group: &str, dedup_id: &str, number: u64) {
        self.0.push(Seen {
            group: group.into(),
            dedup_id: dedup_id.into(),
            at,
            number,
        });
    }
}

#[derive(Clone)]
pub struct NaiveQueue {
    pub queue: Queue,
    pub messages: Vec<Message>,
    pub window: Window,
}

impl NaiveQueue {
    pub fn new(queue: Queue) -> Self {
        Self {
            queue,
            messages: Vec::new(),
            window: Window::default(),
        }
    }

    pub fn id(&self) -> Id {
        self.queue.meta.id
    }

    pub fn is_fifo(&self) -> bool {
        self.queue.ordering.is_fifo()
    }

    pub fn push(&mut self, now: Time, body: &str, group: &str) {
        self.messages.push(Message {
            body: body.into(),
            group: group.into(),
            enqueued: now,
            receives: 0,
            hidden_until: (self.queue.delay > 0).then_some(now + self.queue.delay),
            position: None,
            is_moved: false,
        });
    }

    /// A FIFO queue's new delay holds for the messages that were never received.
    pub fn apply_delay(&mut self, now: Time) {
        let (is_fifo, delay) = (self.is_fifo(), self.queue.delay);
        for message in self.messages.iter_mut().filter(|it| it.receives == 0) {
            if is_fifo && !message.is_moved {
                message.hidden_until = Some(message.enqueued + delay).filter(|it| *it > now);
            }
        }
    }

    pub fn dead_letter(&mut self, now: Time, message: Message) {
        let enqueued = if self.is_fifo() {
            now
        } else {
            message.enqueued
        };
        self.messages.push(Message {
            enqueued,
            hidden_until: None,
            position: None,
            is_moved: true,
            ..message
        });
    }

    pub fn take_back(&mut self, now: Time, message: Message) {
        let new = Message {
            enqueued: now,
            receives: 0,
            ..message
        };
        self.dead_letter(now, new);
    }

    /// Gives the message if it leaves the queue. `refusal` is why it has nowhere to move to.
    pub fn intervene(
        &mut self,
        now: Time,
        body: &str,
        intervention: &Intervention,
        refusal: Option<Skipped>,
    ) -> Result<Option<Message>, Skipped> {
        let at = self.index_of(body);
        let message = &self.messages[at];
        let is_held = message.position.is_some() && message.hidden_until.is_some();
        if intervention.change == MessageChange::Release {
            is_held.then_some(()).ok_or(Skipped::NotInFlight)?;
            self.messages[at].hidden_until = Some(now);
            return Ok(None);
        }
        let moves = intervention.change != MessageChange::Delete;
        if moves
            && self.is_fifo()
            && self.messages[..at]
                .iter()
                .any(|it| it.group == message.group)
        {
            return Err(Skipped::NotFirst);
        }
        if is_held && !intervention.takes_in_flight {
            return Err(Skipped::InFlight);
        }
        match refusal.filter(|_| moves) {
            Some(refusal) => Err(refusal),
            None => Ok(Some(self.messages.remove(at))),
        }
    }

    pub fn is_spent(&self, message: &Message, moment: DeadLetterMoment) -> bool {
        let rule = self.queue.dead_letter.as_ref();
        rule.is_some_and(|it| it.moment == moment && message.receives >= it.max_receives)
    }

    /// Lets time pass. Returns the dead letters, in the order in which their leases ended.
    pub fn advance(&mut self, now: Time) -> Vec<Message> {
        let mut dead = Vec::new();
        for mut message in std::mem::take(&mut self.messages) {
            let has_lapsed = message.hidden_until.is_some_and(|until| until <= now);
            let is_held =
                message.position.is_some() && message.hidden_until.is_some() && !has_lapsed;
            if message.enqueued + self.queue.retention <= now
                && (!is_held || self.queue.expires_in_flight)
            {
                continue;
            }
            if has_lapsed && self.is_spent(&message, DeadLetterMoment::LeaseEnd) {
                dead.push(message);
                continue;
            }
            message.hidden_until = message.hidden_until.filter(|_| !has_lapsed);
            self.messages.push(message);
        }
        dead.sort_by_key(|message| message.hidden_until);
        dead
    }

    /// The bodies that a receive could take from a group, in order.
    pub fn available(&self, group: &str) -> Vec<&Message> {
        let members = self.messages.iter().filter(|it| it.group == group);
        match self.is_fifo() {
            true => members.take_while(|it| it.hidden_until.is_none()).collect(),
            false => members.filter(|it| it.hidden_until.is_none()).collect(),
        }
    }

    pub fn index_of(&self, body: &str) -> usize {
        self.messages.iter().position(|it| it.body == body).unwrap()
    }

    /// Deletes the message, or with a duration hides it.
    pub fn settle(
        &mut self,
        now: Time,
        receipt: Receipt,
        accept: Accept,
        hide: Option<Millis>,
    ) -> Result<(), Unsettled> {
        let at = self
            .messages
            .iter()
            .position(|it| it.position == Some(receipt.position));
        let (at, is_fifo) = (at.ok_or(Unsettled::Gone)?, self.is_fifo());
        let message = &mut self.messages[at];
        if accept != Accept::Any && message.receives != receipt.receives {
            return Err(Unsettled::Superseded);
        }
        if message.hidden_until.is_none()
            && (accept == Accept::InFlight || (is_fifo && hide.is_some()))
        {
            return Err(Unsettled::Lapsed);
        }
        match hide {
            Some(duration) => message.hidden_until = Some(now + duration),
            None => drop(self.messages.remove(at)),
        }
        Ok(())
    }
}
