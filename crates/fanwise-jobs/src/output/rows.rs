//! Rows on their way from a query to its writers, and their memory.

use fanwise_engine::account::{Budget, Holder, Reservation};
use fanwise_outputs::Row;
use tokio::sync::watch;

/// More would not make an output faster.
const IN_FLIGHT_BYTES_MAX: u64 = 32 << 20;

/// What one job's rows take until its writers are done with them.
#[derive(Clone)]
pub(crate) struct RowMemory {
    budget: Budget,
    holder: Holder,
    taken: watch::Sender<Reservation>,
}

/// One batch's rows for one output.
pub(crate) struct Rows {
    pub rows: Vec<Row>,
    bytes: u64,
    taken: watch::Sender<Reservation>,
}

impl RowMemory {
    pub fn new(budget: &Budget, holder: Holder) -> Self {
        Self {
            taken: watch::Sender::new(budget.charge(&holder, 0)),
            budget: budget.clone(),
            holder,
        }
    }

    pub fn count(&self, rows: Vec<Row>, bytes: u64) -> Rows {
        self.taken.send_modify(|it| it.set(it.amount() + bytes));
        Rows {
            rows,
            bytes,
            taken: self.taken.clone(),
        }
    }

    /// Waits until the query may compute more rows. It always may once the writers have taken all, so that a job
    /// never waits for memory that only its own progress can free.
    pub async fn has_room(&self) {
        let has_room = |taken: &Reservation| {
            taken.amount() <= (self.budget.available_to(&self.holder) / 2).min(IN_FLIGHT_BYTES_MAX)
        };
        drop(self.taken.subscribe().wait_for(has_room).await);
    }
}

impl Drop for Rows {
    fn drop(&mut self) {
        self.taken
            .send_modify(|it| it.set(it.amount() - self.bytes));
    }
}
