//! Stored records and backups. In real life checksums stop such input; this tries the decoders behind them.

use fanwise_model::{Accept, Action, Message, Receive, Settlement};
use fanwise_store::{MemoryStore, restore_with_files, verify_backup};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::forms::SAMPLE;
use crate::sync_engine::SyncEngine;

/// Edits of the sample's values, four bytes each: the record, the kind of edit, the place and a byte.
pub fn records(input: &[u8]) {
    let mut records = SAMPLE.clone();
    for &[record, kind, place, byte] in input.as_chunks().0 {
        let value = &mut records[usize::from(record) % SAMPLE.len()].2;
        let at = (usize::from(kind >> 3) << 8 | usize::from(place)) % (value.len() + 1);
        match (kind % 8, value.get_mut(at)) {
            (0..3, Some(old)) => *old = byte,
            (3, Some(_)) => drop(value.remove(at)),
            (4, _) => value.truncate(at),
            (5, _) => drop(value.splice(at..at, [byte | 0x80; 8])),
            _ => value.insert(at, byte),
        }
    }
    if let Some(mut sync) = SyncEngine::start(&records) {
        exercise(&mut sync);
    }
}

/// Publishes, reads every log, and receives from and deletes in every queue.
fn exercise(sync: &mut SyncEngine) {
    let engine = sync.engine.clone();
    for topic in engine.lookup(|it| Vec::from_iter(it.topics.iter().map(|it| it.meta.id))) {
        let message = Message {
            group: Some("g".into()),
            ..Message::default()
        };
        sync.block_on(engine.publish(topic, &[message]));
        if let Some(Ok(log)) = sync.block_on(engine.log_status(topic)) {
            sync.block_on(engine.read_log(topic, log.first..log.end, usize::MAX));
        }
    }
    for queue in engine.lookup(|it| Vec::from_iter(it.queues.iter().map(|it| it.meta.id))) {
        let Some(Ok(received)) = sync.block_on(engine.receive(Receive::new(queue, 10))) else {
            continue;
        };
        let deletions = received.iter().map(|it| Settlement {
            receipt: it.entry.receipt,
            accept: Accept::Latest,
            action: Action::Delete,
        });
        sync.block_on(engine.settle(queue, &Vec::from_iter(deletions)));
    }
}

/// Taken both as what follows a backup's header, and as the records of a chunk with the right checksum.
pub fn backups(input: &[u8]) {
    const HEADER: &[u8] = b"fanwise-backup\n\x01\0\0\0";
    let (mut framed, mut checksum) = (HEADER.to_vec(), 0);
    for records in [input, &[]] {
        checksum = xxh3_64_with_seed(records, checksum);
        framed.extend(
            [
                &(records.len() as u32).to_le_bytes(),
                records,
                &checksum.to_le_bytes(),
            ]
            .concat(),
        );
    }
    for backup in [framed, [HEADER, input].concat()] {
        let restored = restore_with_files(&*backup, &MemoryStore::default(), &mut |name, _| {
            assert!(name.is_relative() && name.iter().all(|step| step != ".."));
            Ok(())
        });
        assert!(restored.is_err() || verify_backup(&*backup, None).is_ok());
    }
}
