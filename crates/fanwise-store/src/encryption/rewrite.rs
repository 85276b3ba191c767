//! Brings every value of a store under the current key, and then erases the old ones.
//!
//! A rewrite that is cut short starts again at the next opening, and passes over what it has done.

use std::ops::ControlFlow;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use pollster::block_on;
use tracing::{info, warn};

use super::store::EncryptedStore;
use super::{Decryptor, KeyId, KeyUse, record_context};
use crate::error::IoContext;
use crate::{Batch, StoreError, Table};

/// A commit may have to wait for one step.
const STEP_BYTES: usize = 512 << 10;
/// A rotation rests for this many times as long as it works.
const REST_FACTOR: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// How long a nearly full store gets to free the space of the values that were just replaced.
const ROOM_TIME_MAX: Duration = Duration::from_secs(30);
const ROOM_PAUSE: Duration = Duration::from_millis(100);

/// How far a rewrite has got.
struct Rewrite {
    tables: &'static [Table],
    from: Vec<u8>,
}

impl Rewrite {
    fn new() -> Self {
        Self {
            tables: &Table::ALL,
            from: Vec::new(),
        }
    }

    /// Does a bounded part of the work, and says whether any is left. After an error it may be called again.
    fn step(&mut self, store: &EncryptedStore) -> Result<bool, StoreError> {
        let Some((&table, later_tables)) = self.tables.split_first() else {
            return finish(store).map(|()| false);
        };
        wait_for_room(store)?;
        let has_plain_text = store.key_use.lock().has_plain_text;
        let (mut decryptor, mut plain) = (Decryptor::new(&store.keys), Batch::default());
        let mut take = |key: &[u8], value: &[u8]| {
            let decrypted = match has_plain_text {
                true => decryptor.attempt(&record_context(store.number, table, key), value),
                false => Some(store.decrypted(&mut decryptor, table, key, value)?),
            };
            match decrypted {
                Some(_) if KeyId::of(value) == Some(store.keys.current()) => {}
                Some(value) => plain.put(table, key, value),
                None => plain.put(table, key, Bytes::copy_from_slice(value)),
            }
            Ok(())
        };
        let (mut bytes, mut next, mut outcome) = (0, None, Ok::<_, StoreError>(()));
        let _writing = block_on(store.writing.lock());
        store
            .inner
            .scan(table, &self.from, None, &mut |key, value| {
                if bytes >= STEP_BYTES {
                    next = Some(key.to_vec());
                } else if !KeyUse::is_record(table, key) {
                    bytes += key.len() + value.len();
                    outcome = take(key, value);
                }
                match next.is_some() || outcome.is_err() {
                    true => ControlFlow::Break(()),
                    false => ControlFlow::Continue(()),
                }
            })?;
        outcome?;
        if !plain.is_empty() {
            store.inner.commit(store.encrypted(&plain)?)?;
        }
        if next.is_none() {
            self.tables = later_tables;
        }
        self.from = next.unwrap_or_default();
        Ok(true)
    }
}

fn wait_for_room(store: &EncryptedStore) -> Result<(), StoreError> {
    let started = Instant::now();
    while store.inner.is_nearly_full() {
        if started.elapsed() > ROOM_TIME_MAX {
            let store = store.name.clone();
            return Err(StoreError::NoRoomToEncrypt { store });
        }
        thread::sleep(ROOM_PAUSE);
    }
    Ok(())
}

fn finish(store: &EncryptedStore) -> Result<(), StoreError> {
    store.inner.erase_old_values()?;
    let current = store.keys.current();
    let done = KeyUse {
        needed: [current].into(),
        has_plain_text: false,
    };
    let _writing = block_on(store.writing.lock());
    done.save(&*store.inner)?;
    *store.key_use.lock() = done;
    info!(
        "{} now needs only the encryption key {current}",
        store.name.display()
    );
    Ok(())
}

/// Returns once no plain text is left.
pub fn encrypt_plain_text(store: &EncryptedStore) -> Result<(), StoreError> {
    info!("encrypting the data in {}", store.name.display());
    let mut rewrite = Rewrite::new();
    while rewrite.step(store)? {}
    Ok(())
}

/// Starts a thread that ends when the work is done, or the store is dropped.
pub fn start_rotation(store: &Arc<EncryptedStore>) -> Result<(), StoreError> {
    let (name, current) = (&store.name, store.keys.current());
    info!(
        "encrypting {} anew with the key {current}, in the background",
        name.display()
    );
    let store = Arc::downgrade(store);
    let thread = thread::Builder::new().name("key-rotation".into());
    let started = thread.spawn(move || rotate(&store));
    started
        .map(drop)
        .doing("start the rotation of the key of", name)
}

fn rotate(store: &Weak<EncryptedStore>) {
    let mut rewrite = Rewrite::new();
    loop {
        let started = Instant::now();
        let Some(outcome) = store.upgrade().map(|it| rewrite.step(&it)) else {
            return;
        };
        match outcome {
            Ok(false) => return,
            Ok(true) => thread::sleep((REST_FACTOR * started.elapsed()).min(RETRY_PAUSE)),
            Err(error) => {
                warn!("the rotation of the encryption key waits: {error}");
                thread::sleep(RETRY_PAUSE);
            }
        }
    }
}
