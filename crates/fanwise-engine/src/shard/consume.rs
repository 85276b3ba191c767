//! Taking messages out of queues.

use fanwise_model::{Entry, Error, Id, Receive, Time};

use super::polls::{Answer, Slot};
use super::{Delivery, Shard, Unsynced};
use crate::Result;
use crate::lifecycle::Phase;

enum Attempt {
    Answered(Unsynced<Vec<Entry>>),
    Parked((Slot, Answer)),
}

/// Takes a poll out of the shard if its caller stops waiting.
struct Waiting<'a>(&'a Shard, Option<Slot>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(slot) = &self.1 {
            self.0.0.core.lock().polls.unpark(slot);
        }
    }
}

impl Shard {
    /// A receive that has to wait is served in the very commit that brings its message.
    pub async fn receive(&self, request: &Receive) -> Result<Vec<Delivery>> {
        let mut until = None;
        loop {
            let entries = match self.attempt(request, &mut until)? {
                Attempt::Answered(entries) => entries.synced().await?,
                Attempt::Parked(poll) => self.wait_for(poll).await?,
            };
            if entries.is_empty() {
                return Ok(Vec::new());
            }
            let deliveries = self.deliver(entries).await?;
            // Otherwise all of them were purged before their bodies were read.
            if !deliveries.is_empty() {
                return Ok(deliveries);
            }
        }
    }

    fn attempt(&self, request: &Receive, until: &mut Option<Time>) -> Result<Attempt> {
        let (mut core, now) = self.lock()?;
        let until = *until.get_or_insert(now + request.wait);
        let entries = core.broker.receive(now, request);
        if !entries.as_ref().is_ok_and(Vec::is_empty)
            || until <= now
            || core.phase != Phase::Serving
        {
            return Ok(Attempt::Answered(self.unlock(core, entries)));
        }
        let parked = (core.polls.len() < self.0.limits.long_polls)
            .then(|| Attempt::Parked(core.polls.park(request.clone(), Some(until))));
        self.unlock_and_wake(core);
        parked.ok_or(Error::Overloaded("too many receives are waiting".into()))
    }

    /// Waits until this receive may find a message, or the shard has stopped. It takes none.
    pub async fn watch(&self, request: &Receive) {
        let poll = self.lock().ok().and_then(|(mut core, now)| {
            let group = request.group.as_deref();
            let is_empty = core.broker.is_available(now, request.queue, group) == Ok(false);
            let poll = is_empty.then(|| core.polls.park(request.clone(), None));
            self.unlock_and_wake(core);
            poll
        });
        if let Some(poll) = poll {
            let _ = self.wait_for(poll).await;
        }
    }

    async fn wait_for(&self, (slot, answer): (Slot, Answer)) -> Result<Vec<Entry>> {
        let mut waiting = Waiting(self, Some(slot));
        let answer = answer.await;
        waiting.1 = None;
        answer.map_err(|_| Error::Stopped)?
    }

    pub async fn purge_groups(&self, queue: Id, groups: &[String]) -> Result<()> {
        let end = self.call(|broker, _| broker.next_position(queue)).await?;
        for group in groups {
            while !self
                .call(|broker, now| broker.purge_group(now, queue, group, end))
                .await?
            {}
        }
        Ok(())
    }
}
