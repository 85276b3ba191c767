//! Rules that the model test leaves to the broker's choice or does not reach.

use fanwise_broker::{Damage, Recovery};
use fanwise_model::{
    Accept, Action, Change, DEDUP_WINDOW, DeadLetter, DeadLetterMoment, DedupScope, Error, Id,
    Intervention, MessageChange, MoveRequest, MoveStatus, Ordering, Receive, Unsettled,
};

use crate::harness::Harness;

const FIFO: Ordering = Ordering::Fifo(DedupScope::Resource);

#[test]
fn a_group_that_was_served_goes_behind_those_that_wait() {
    let mut it = Harness::new();
    let queue = it.queue("q", FIFO, |_| ());
    it.send(queue, "a", &["a1", "a2"]);
    it.send(queue, "b", &["b1"]);
    let first = it.receive(queue, 1);
    it.settle(queue, first[0].receipt, Accept::InFlight, Action::Delete)
        .unwrap();
    assert_eq!(it.receive_bodies(queue, 10), ["b1", "a2"]);
}

#[test]
fn unordered_groups_take_turns() {
    let mut it = Harness::new();
    let queue = it.queue("q", Ordering::Unordered, |_| ());
    it.send(queue, "noisy", &["n1", "n2", "n3", "n4"]);
    it.send(queue, "quiet", &["q1"]);
    it.send(queue, "", &["none"]);
    assert_eq!(it.receive_bodies(queue, 4), ["n1", "q1", "none", "n2"]);
}

#[test]
fn a_receive_stops_short_of_its_size_limit_but_is_never_empty() {
    let mut it = Harness::new();
    let queue = it.queue("q", Ordering::Unordered, |_| ());
    it.send(queue, "", &["123456", "12", "12", "12"]);
    let request = Receive {
        bytes_max: Some(5),
        ..Receive::new(queue, 10)
    };
    let counts = [(); 3].map(|()| it.broker.receive(it.now, &request).unwrap().len());
    assert_eq!(counts, [1, 2, 1]);
}

#[test]
fn an_attempt_id_repeats_its_receive_across_a_restart_until_something_changes() {
    let mut it = Harness::new();
    let queue = it.queue("q", FIFO, |_| ());
    it.send(queue, "a", &["a1", "a2"]);
    let request = Receive {
        attempt_id: Some("try".into()),
        ..Receive::new(queue, 10)
    };
    let first = it.broker.receive(it.now, &request).unwrap();
    it.advance(20_000);
    it.restart();
    let again = it.broker.receive(it.now, &request).unwrap();
    assert!(
        first
            .iter()
            .map(|it| it.receipt)
            .eq(again.iter().map(|it| it.receipt))
    );
    assert_eq!(again[0].hidden_until, Some(it.now + 30_000));

    let hide = Action::Hide {
        duration: 1,
        total_max: None,
    };
    it.settle(queue, first[1].receipt, Accept::InFlight, hide)
        .unwrap();
    assert_eq!(
        it.broker.receive(it.now, &request),
        Err(Error::AttemptInvalid)
    );
    it.advance(DEDUP_WINDOW);
    assert_eq!(
        it.broker.receive(it.now, &request).unwrap()[0]
            .receipt
            .receives,
        2
    );
}

#[test]
fn a_lease_cannot_be_stretched_past_its_total() {
    let mut it = Harness::new();
    let queue = it.queue("q", FIFO, |_| ());
    it.send(queue, "a", &["a1"]);
    let receipt = it.receive(queue, 1)[0].receipt;
    it.advance(10_000);
    let hide = |duration| Action::Hide {
        duration,
        total_max: Some(60_000),
    };
    assert_eq!(
        it.settle(queue, receipt, Accept::InFlight, hide(50_001)),
        Err(Unsettled::TooLong)
    );
    assert!(
        it.settle(queue, receipt, Accept::InFlight, hide(50_000))
            .is_ok()
    );
}

#[test]
fn an_old_receipt_never_fits_a_later_message() {
    let mut it = Harness::new();
    let queue = it.queue("q", Ordering::Unordered, |_| ());
    it.broker.limit_journal(0);
    it.send(queue, "", &["old"]);
    let old = it.receive(queue, 1)[0].receipt;
    it.settle(queue, old, Accept::Any, Action::Delete).unwrap();
    it.restart();
    it.send(queue, "", &["new"]);
    it.receive(queue, 1);
    assert_eq!(
        it.settle(queue, old, Accept::Any, Action::Delete),
        Err(Unsettled::Gone)
    );
}

#[test]
fn a_body_is_stored_once_until_its_last_queue_is_done() {
    let mut it = Harness::new();
    let topic = it.topic("t", FIFO);
    let queues = ["a", "b", "c"].map(|key| it.queue(key, FIFO, |_| ()));
    let message = it.prepare(&"x".repeat(100_000), "g", None, &queues);
    it.broker.publish(it.now, &topic, &[message]);
    for queue in queues {
        it.restart();
        assert_eq!(it.stored_blocks(), 1);
        it.edit(Change::DeleteQueue(queue));
        it.advance(0);
    }
    it.commit();
    assert_eq!(it.stored_blocks(), 0);
}

#[test]
fn a_backlog_larger_than_a_slice_expires_whole_and_is_never_delivered_late() {
    let mut it = Harness::new();
    let queue = it.queue("q", FIFO, |queue| queue.retention = 60_000);
    it.send(queue, "a", &["old"; 10_000]);
    it.advance(30_000);
    it.send(queue, "a", &["young"]);
    it.now += 30_000;
    let received = (0..10).flat_map(|_| it.receive_bodies(queue, 10));
    assert_eq!(received.collect::<Vec<_>>(), ["young"]);
    assert_eq!(
        it.broker
            .queue_stats(it.now, queue)
            .unwrap()
            .counters
            .expired,
        10_000
    );
}

#[test]
fn a_full_group_refuses_the_whole_publish() {
    let mut it = Harness::new();
    let queue = it.queue("q", Ordering::Unordered, |queue| {
        queue.group_bytes_max = Some(10)
    });
    it.send(queue, "a", &["1234"]);
    let batch = |bodies: [&str; 2]| bodies.map(|body| it.prepare(body, "a", None, &[queue]));
    assert_eq!(it.broker.check_room(&batch(["123", "123"])), Ok(()));
    assert_eq!(
        it.broker.check_room(&batch(["123", "1234"])),
        Err(Error::GroupFull { group: "a".into() })
    );
}

/// A queue and its dead-letter queue, which holds these bodies.
fn with_dead_letters(it: &mut Harness, bodies: &[&str]) -> (Id, Id) {
    let dead = it.queue("dead", FIFO, |_| ());
    let queue = it.queue("q", FIFO, |queue| {
        let moment = DeadLetterMoment::LeaseEnd;
        queue.dead_letter = Some(DeadLetter {
            queue: "dead".into(),
            max_receives: 1,
            moment,
        });
    });
    it.send(queue, "a", bodies);
    it.receive(queue, bodies.len());
    it.advance(30_000);
    (queue, dead)
}

#[test]
fn a_move_task_keeps_its_rate_and_order_across_a_restart() {
    let mut it = Harness::new();
    let (queue, dead) = with_dead_letters(&mut it, &["1", "2", "3"]);
    let dead_id = it.entries(dead)[0].id;
    let request = MoveRequest {
        source: dead,
        destination: None,
        rate: Some(1),
    };
    it.broker
        .start_move(it.now, Id(900), request.clone(), 0)
        .unwrap();
    assert_eq!(
        it.broker.start_move(it.now, Id(901), request, 0),
        Err(Error::MoveTaskRunning)
    );
    it.advance(0);
    it.advance(999);
    assert_eq!(it.entries(queue).len(), 1);
    it.restart();
    (0..3).for_each(|_| it.advance(1000));

    let task = &it.broker.moves(dead).unwrap()[0];
    assert_eq!(
        (task.status, task.moved, task.total),
        (MoveStatus::Completed, 3, 3)
    );
    let first = it.entries(queue).remove(0);
    assert!(
        first.id != dead_id && first.receipt.receives == 0 && first.dead_letter_source.is_none()
    );
    assert_eq!(it.receive_bodies(queue, 10), ["1", "2", "3"]);
}

#[test]
fn a_move_task_waits_for_a_held_message_and_fails_without_a_destination() {
    let mut it = Harness::new();
    let (queue, dead) = with_dead_letters(&mut it, &["1", "2"]);
    it.receive(dead, 1);
    it.broker
        .start_move(
            it.now,
            Id(900),
            MoveRequest {
                source: dead,
                destination: None,
                rate: None,
            },
            0,
        )
        .unwrap();
    it.advance(5_000);
    assert_eq!(it.entries(queue), []);
    it.edit(Change::DeleteQueue(queue));
    it.advance(30_000);
    assert_eq!(
        it.broker.moves(dead).unwrap()[0].status,
        MoveStatus::FailedNoDestination
    );
    assert_eq!(it.receive_bodies(dead, 10), ["1", "2"]);
}

#[test]
fn a_move_task_passes_over_a_message_with_no_origin_and_fails_at_the_end() {
    let mut it = Harness::new();
    let (queue, dead) = with_dead_letters(&mut it, &[]);
    it.send(dead, "b", &["direct"]);
    it.send(queue, "a", &["1", "2"]);
    it.receive(queue, 2);
    it.advance(30_000);
    let request = MoveRequest {
        source: dead,
        destination: None,
        rate: None,
    };
    it.broker.start_move(it.now, Id(900), request, 0).unwrap();
    it.advance(0);
    let task = &it.broker.moves(dead).unwrap()[0];
    assert_eq!(
        (task.status, task.moved),
        (MoveStatus::FailedUnknownOrigin, 2)
    );
    assert_eq!(it.receive_bodies(dead, 10), ["direct"]);
}

#[test]
fn a_message_is_deleted_from_deep_in_its_group() {
    for ordering in [FIFO, Ordering::Unordered] {
        let mut it = Harness::new();
        let queue = it.queue("q", ordering, |_| ());
        let bodies = Vec::from_iter((0..400).map(|n| n.to_string()));
        for body in &bodies {
            it.send(queue, "a", &[body]);
            it.send(queue, "other", &["x"]);
        }
        it.receive(queue, 10);
        it.advance(30_000);
        let delete = Intervention {
            change: MessageChange::Delete,
            takes_in_flight: false,
        };
        let own = it.entries(queue).into_iter().step_by(2);
        let doomed = Vec::from_iter(own.skip(200).map(|it| it.receipt.position));
        for positions in [&doomed[100..], &doomed[..100]] {
            it.broker
                .intervene(it.now, queue, positions, &delete)
                .unwrap();
            it.commit();
        }
        it.restart();
        let mut left = it.receive_bodies(queue, 1000);
        left.retain(|body| body != "x");
        assert_eq!(left, bodies[..200]);
    }
}

#[test]
fn the_clock_never_goes_back_across_a_restart() {
    let mut it = Harness::new();
    let committed = it.now;
    it.now -= 1_000_000;
    it.crash();
    assert_eq!(it.now, committed);
}

#[test]
fn a_newer_format_and_a_headless_store_are_refused() {
    let it = Harness::new();
    let head = it.store.keys().next().unwrap().as_bytes();
    let recovery = || Recovery::new(it.now, [0; 32]);
    assert!(matches!(
        recovery().read(head, &[99]),
        Err(Damage::NewerFormat(99))
    ));
    assert!(matches!(
        recovery().read(&[2, 0, 0, 0, 1], b"{}"),
        Err(Damage::NoHead)
    ));
}

#[test]
fn a_fifo_queues_new_delay_holds_for_waiting_messages_also_after_a_restart() {
    let mut it = Harness::new();
    let queue = it.queue("q", FIFO, |it| it.delay = 600_000);
    it.send(queue, "a", &["m"; 5000]);
    for (delay, delayed) in [(0, 0), (900_000, 5000), (1, 0)] {
        let mut changed = (**it.catalog.queues.by_id(queue).unwrap()).clone();
        changed.delay = delay;
        it.edit(Change::PutQueue(changed));
        for _ in 0..2 {
            it.advance(1);
            let stats = it.broker.queue_stats(it.now, queue).unwrap();
            assert_eq!(stats.depth.delayed, delayed, "with a delay of {delay}");
            it.restart();
        }
    }
    assert_eq!(it.receive(queue, 10).len(), 10);
}
