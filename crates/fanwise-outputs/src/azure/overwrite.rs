//! Overwriting by key, so that no request that comes late can replace a newer row.
//!
//! In a cluster a job's former node may still be sending. So there a write either creates its item, or
//! names a version that was read before the node last proved that it leads. Whatever a successor writes
//! is later than that proof, and so changes the version.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::{Error, Fence};

const REQUESTS_AT_ONCE: usize = 16;

pub(super) struct Item {
    pub partition: String,
    pub id: String,
    pub json: String,
}

/// What must be stored under an item's key for a write to happen.
#[derive(Clone)]
pub(super) enum Expect {
    Anything,
    Nothing,
    /// An ETag.
    Version(String),
}

#[async_trait]
pub(super) trait Keyed: Sync {
    /// Writes all the items, or returns false and writes none if one's expectation fails.
    async fn put(&self, items: &[&Item], expected: &[Expect]) -> Result<bool, Error>;

    async fn stored(&self, item: &Item) -> Result<Expect, Error>;
}

/// The last item for each key, so that requests may overtake each other, in the order of the keys' first rows.
pub(super) struct Latest {
    pub items: Vec<Item>,
    /// For each row, the position of the item that stands for it.
    of_rows: Vec<usize>,
}

impl Latest {
    pub fn of(rows: Vec<Item>) -> Self {
        let (mut items, mut of_rows, mut positions) = (Vec::new(), Vec::new(), BTreeMap::new());
        for row in rows {
            let key = (row.partition.clone(), row.id.clone());
            let at = *positions.entry(key).or_insert(items.len());
            of_rows.push(at);
            match items.get_mut(at) {
                Some(item) => *item = row,
                None => items.push(row),
            }
        }
        Self { items, of_rows }
    }

    /// Writes the items. Each of `sets` has the positions of those that go in one request.
    ///
    /// Gives how many of the first rows are written, and what stopped the others.
    pub async fn overwrite(
        &self,
        service: &dyn Keyed,
        sets: Vec<Vec<usize>>,
        fence: Option<&dyn Fence>,
    ) -> (usize, Option<Error>) {
        let items = |set: &Vec<usize>| set.iter().map(|at| &self.items[*at]).collect();
        let mut is_written = vec![false; sets.len()];
        let outcome = overwrite(
            service,
            sets.iter().map(items).collect(),
            fence,
            &mut is_written,
        )
        .await;
        let unwritten = sets.iter().zip(is_written).filter(|(_, it)| !it);
        let unwritten: BTreeSet<_> = unwritten.flat_map(|(set, _)| set).collect();
        let rows = self.of_rows.iter().take_while(|at| !unwritten.contains(at));
        (rows.count(), outcome.err())
    }
}

async fn overwrite(
    service: &dyn Keyed,
    sets: Vec<Vec<&Item>>,
    fence: Option<&dyn Fence>,
    is_written: &mut [bool],
) -> Result<(), Error> {
    let first = fence.map_or(Expect::Anything, |_| Expect::Nothing);
    let expected = vec![first; sets.iter().map(|it| it.len()).max().unwrap_or(0)];
    let puts = sets
        .iter()
        .map(|set| service.put(set, &expected[..set.len()]));
    send_all(puts.collect(), |at, answer| is_written[at] = answer).await?;
    let unwritten: Vec<_> = (0..sets.len()).filter(|at| !is_written[*at]).collect();

    if let Some(fence) = fence.filter(|_| !unwritten.is_empty()) {
        let reads = unwritten.iter().flat_map(|at| &sets[*at]);
        let reads: Vec<_> = reads.map(|item| service.stored(item)).collect();
        let mut stored = vec![Expect::Nothing; reads.len()];
        send_all(reads, |at, answer| stored[at] = answer).await?;
        fence.confirm().await?;
        let (mut rest, mut puts) = (&stored[..], Vec::new());
        for set in unwritten.iter().map(|at| &sets[*at]) {
            let expected;
            (expected, rest) = rest.split_at(set.len());
            puts.push(service.put(set, expected));
        }
        send_all(puts, |at, answer| is_written[unwritten[at]] = answer).await?;
    }
    match is_written.contains(&false) {
        false => Ok(()),
        true => Err(Error::unavailable(
            "another writer changed a row at the same time",
        )),
    }
}

/// Runs a few requests at a time, and hands on each answer with its request's position. After a failure it starts no
/// more, but awaits those under way: one that was abandoned could land after a newer row for its key.
async fn send_all<T>(
    requests: Vec<impl Future<Output = Result<T, Error>>>,
    mut answered: impl FnMut(usize, T),
) -> Result<(), Error> {
    let mut waiting = requests.into_iter().enumerate();
    let (mut running, mut worst) = (FuturesUnordered::new(), None);
    let wait = |error: &Error| match error {
        Error::Unfit(_) => None,
        Error::Unavailable { retry_after, .. } => Some(*retry_after),
    };
    loop {
        while worst.is_none()
            && running.len() < REQUESTS_AT_ONCE
            && let Some((at, request)) = waiting.next()
        {
            running.push(async move { (at, request.await) });
        }
        match running.next().await {
            Some((at, Ok(answer))) => answered(at, answer),
            Some((_, Err(error))) => worst = worst.into_iter().chain([error]).max_by_key(wait),
            None => return worst.map_or(Ok(()), Err),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    /// One key's row and version.
    #[derive(Default)]
    struct Cell(Mutex<Option<(String, u32)>>);

    impl Cell {
        fn set(&self, json: &str) {
            let mut cell = self.0.lock().unwrap();
            *cell = Some((json.into(), cell.as_ref().map_or(0, |it| it.1 + 1)));
        }

        fn row(&self) -> String {
            self.0.lock().unwrap().clone().unwrap().0
        }
    }

    #[async_trait]
    impl Keyed for Cell {
        async fn put(&self, items: &[&Item], expected: &[Expect]) -> Result<bool, Error> {
            let holds = match (&expected[0], self.stored(items[0]).await?) {
                (Expect::Anything, _) | (Expect::Nothing, Expect::Nothing) => true,
                (Expect::Version(one), Expect::Version(other)) => *one == other,
                _ => false,
            };
            Ok(holds.then(|| self.set(&items[0].json)).is_some())
        }

        async fn stored(&self, _: &Item) -> Result<Expect, Error> {
            let cell = self.0.lock().unwrap();
            let version = cell.as_ref().map(|it| Expect::Version(it.1.to_string()));
            Ok(version.unwrap_or(Expect::Nothing))
        }
    }

    struct Proof<F>(F);

    #[async_trait]
    impl<F: Fn() -> Result<(), Error> + Send + Sync> Fence for Proof<F> {
        async fn confirm(&self) -> Result<(), Error> {
            self.0()
        }
    }

    async fn write(cell: &Cell, json: &str, fence: &dyn Fence) -> Result<(), Error> {
        let item = Item {
            partition: "p".into(),
            id: "k".into(),
            json: json.into(),
        };
        overwrite(cell, vec![vec![&item]], Some(fence), &mut [false]).await
    }

    #[tokio::test]
    async fn a_former_leader_replaces_no_row_of_its_successor() {
        let cell = Cell::default();
        for row in ["created", "replaced"] {
            write(&cell, row, &Proof(|| Ok(()))).await.unwrap();
            assert_eq!(cell.row(), row);
        }
        let deposed_before = Proof(|| Err(Error::unavailable("deposed")));
        assert!(write(&cell, "late", &deposed_before).await.is_err());
        assert_eq!(cell.row(), "replaced");
        let deposed_after = Proof(|| {
            cell.set("newer");
            Ok(())
        });
        assert!(write(&cell, "late", &deposed_after).await.is_err());
        assert_eq!(cell.row(), "newer");
    }
}
