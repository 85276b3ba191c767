//! Deleting, releasing and moving chosen messages for an operator.
//!
//! A FIFO message moves only when it is the first of its group, so a group arrives in the other queue in order. A message
//! that a consumer holds stays unless the operator asks for it, since its lease is also its group's lock.

use fanwise_model::{Entry, Error, Id, Intervention, MessageChange, Queue, Skipped, Time};

use crate::Broker;

impl Broker {
    /// Gives an outcome for each position. Give a group's positions in rising order.
    pub fn intervene(
        &mut self,
        now: Time,
        queue: Id,
        positions: &[u64],
        intervention: &Intervention,
    ) -> Result<Vec<Result<(), Skipped>>, Error> {
        self.visit(now, queue, |_, _| ())?;
        let each = |position: &u64| self.intervene_at(now, queue, *position, intervention);
        Ok(positions.iter().map(each).collect())
    }

    fn intervene_at(
        &mut self,
        now: Time,
        queue: Id,
        position: u64,
        intervention: &Intervention,
    ) -> Result<(), Skipped> {
        let backlog = &self.queues[&queue].backlog;
        let is_in_flight = backlog.is_in_flight(position).ok_or(Skipped::Gone)?;
        match &intervention.change {
            MessageChange::Release if !is_in_flight => Err(Skipped::NotInFlight),
            MessageChange::Release => self
                .visit(now, queue, |it, context| it.release(position, context))
                .map_err(|_| Skipped::Gone)?,
            MessageChange::DeadLetter | MessageChange::Move(_) if !backlog.is_first(position) => {
                Err(Skipped::NotFirst)
            }
            _ if is_in_flight && !intervention.takes_in_flight => Err(Skipped::InFlight),
            MessageChange::Delete => {
                self.alter(queue, |state, out| {
                    state.counters.deleted += 1;
                    state.backlog.remove(position, out)
                });
                Ok(())
            }
            MessageChange::DeadLetter => {
                let rule = |it: &Queue, _: &Entry| Some(it.dead_letter.as_ref()?.queue.clone());
                let (to, entry) =
                    (self.take_out(queue, position, rule)).map_err(|_| Skipped::NoDestination)?;
                self.alter(queue, |state, _| state.counters.dead_lettered += 1);
                self.dead_letter(now, queue, to, vec![entry]);
                Ok(())
            }
            MessageChange::Move(to) => self.move_one(now, queue, position, to.as_deref()),
        }
    }

    /// Moves an entry to the queue with the key `to`, or else back to where it failed.
    pub(crate) fn move_one(
        &mut self,
        now: Time,
        source: Id,
        position: u64,
        to: Option<&str>,
    ) -> Result<(), Skipped> {
        let key = |_: &Queue, it: &Entry| to.or(it.dead_letter_source.as_deref()).map(Into::into);
        let (to, entry) = self.take_out(source, position, key)?;
        self.adopt(now, to, &entry, None);
        Ok(())
    }

    /// Detaches an entry if the queue that `key` names can take it, and gives that queue.
    fn take_out(
        &mut self,
        source: Id,
        position: u64,
        key: impl FnOnce(&Queue, &Entry) -> Option<String>,
    ) -> Result<(Id, Entry), Skipped> {
        let state = &self.queues[&source];
        let entry = state.backlog.entry(position, &state.queue);
        let key = key(&state.queue, &entry).ok_or(Skipped::NoOrigin)?;
        let to = self.partner(&state.queue, &key).filter(|it| *it != source);
        let to = to.ok_or(Skipped::NoDestination)?;
        if self.queues[&to].queue.joining.is_some() {
            // Like a message that a consumer holds, it can move a moment later.
            return Err(Skipped::InFlight);
        }
        self.alter(source, |state, out| state.backlog.detach(position, out));
        Ok((to, entry))
    }
}
