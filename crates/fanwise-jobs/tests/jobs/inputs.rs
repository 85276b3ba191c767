//! Topics, queues and OCI queues as inputs, their metadata, and dead letters.

use fanwise_engine::account::{Account, Sizes};
use fanwise_jobs::State;
use fanwise_model::{
    Api, Attribute, AttributeValue, Change, DeadLetter, DeadLetterMoment, Message, Subscription,
};
use serde_json::json;

use crate::world::*;

#[test]
fn a_queue_is_drained_in_order_with_its_metadata_across_crashes() {
    let mut world = World::new();
    let queue = world.create_queue("q.fifo");
    let query = "SELECT k, GetMetadataPropertyValue(a, 'EventId') AS id, GetMetadataPropertyValue(a, 'GroupId') AS g, \
        GetMetadataPropertyValue(a, 'User.size') AS size INTO out FROM a";
    world.run(&job("j", query, "").replace("topic = 'a'", "queue = 'q.fifo'"));
    let mut expected = Vec::new();
    for k in 0..20 {
        let size = Attribute {
            name: "size".into(),
            data_type: "Number".into(),
            value: AttributeValue::Text("7".into()),
        };
        let body = json!({ "k": k }).to_string();
        let message = Message {
            body,
            group: Some("g".into()),
            attributes: vec![size],
            ..Message::default()
        };
        let id = world.wait(world.engine.send(queue, &[message])).unwrap()[0].id;
        expected.push(json!({ "k": k, "id": world.engine.identity().uuid(id).to_string(), "g": "g", "size": 7 }));
        world.pass(f64::from(k % 5) * 0.004);
        world.crash();
    }
    world.pass(10.0);
    assert_eq!(
        (world.rows("j"), world.messages("q.fifo")),
        (expected, vec![])
    );
}

#[test]
fn a_queue_serves_one_job() {
    let world = World::new();
    world.create_queue("q");
    let reading =
        |name| job(name, "SELECT * INTO out FROM a", "").replace("topic = 'a'", "queue = 'q'");
    world.apply(&reading("first"));
    let refusal = world.try_apply(&reading("second")).unwrap_err().to_string();
    assert!(
        refusal.starts_with("line 6: the job first already takes"),
        "{refusal}"
    );
}

#[test]
fn an_oci_queue_of_plain_text_is_read() {
    let world = World::new();
    world.create_topic("o", Api::Oci);
    world.run(
        &job("j", "SELECT body INTO out FROM a", "")
            .replace("topic = 'a'", "oci_queue = 'o'\nformat = 'text'"),
    );
    world.publish("o", ["say \"hi\""]);
    world.pass(1.0);
    assert_eq!(world.rows("j"), [json!({ "body": "say \"hi\"" })]);
}

#[test]
fn malformed_and_dropped_events_reach_the_named_queue_with_their_reason() {
    let world = World::new();
    world.create_queue("rejects.fifo");
    let toml = job("j", COUNT_QUERY, "").replace(
        "[time]",
        "dead_letter_queue = 'rejects.fifo'\n[time]\non_late = 'drop'",
    );
    world.run(&toml);
    world.publish(
        "a",
        ["{oops".into(), at(-60.0).to_string(), at(1.0).to_string()],
    );
    world.until(16.0);
    let letters = world.messages("rejects.fifo");
    assert_eq!(
        letters
            .iter()
            .map(|it| attribute(it, "fanwise.kind"))
            .collect::<Vec<_>>(),
        ["malformed", "late"]
    );
    assert_eq!(letters[0].body, "{oops");
    assert!(attribute(&letters[1], "fanwise.reason").starts_with("the event is late"));
    assert_eq!(world.counts("j"), [(10, 1)]);
}

#[test]
fn a_deleted_topic_shows_until_the_job_is_applied_to_a_new_one() {
    let world = World::new();
    let toml = job("j", "SELECT k INTO out FROM a", "");
    world.run(&toml);
    world.publish("a", numbered([1]));
    let topic = world.topic("a");
    world.edit(|_| Change::DeleteTopic(topic));
    world.create_topic("a", Api::Aws);
    assert_eq!(world.status("j").state, State::Waiting);
    world.apply(&toml);
    world.publish("a", numbered([2]));
    world.pass(1.0);
    assert_eq!(
        (world.column("j", "k"), world.status("j").state),
        (vec![1, 2], State::Running)
    );
}

fn subscribe(world: &World, topic: &str, queue: &str) {
    let topic = world.topic(topic);
    world.edit(|edit| {
        let meta = edit.new_meta(Api::Aws, "arn:subscription".into(), String::new());
        Change::PutSubscription(Subscription::new(meta, topic, format!("arn:{queue}")))
    });
}

fn reading_q(query: &str) -> String {
    job("j", query, "").replace("topic = 'a'", "queue = 'q'")
}

fn message() -> Message {
    Message {
        body: json!({ "k": 1 }).to_string(),
        ..Message::default()
    }
}

#[test]
fn an_event_that_came_through_a_topic_has_the_publishers_id() {
    let world = World::new();
    world.create_queue("q");
    subscribe(&world, "a", "q");
    world.run(&reading_q(
        "SELECT GetMetadataPropertyValue(a, 'EventId') AS id INTO out FROM a",
    ));
    let accepted = world.wait(world.engine.publish(world.topic("a"), &[message()]));
    let id = world.engine.identity().uuid(accepted.unwrap()[0].id);
    world.pass(1.0);
    assert_eq!(world.rows("j"), [json!({ "id": id.to_string() })]);
}

#[test]
fn a_loop_through_a_subscription_is_refused() {
    let world = World::new();
    world.create_queue("q");
    let toml = reading_q("SELECT * INTO out FROM a").replace(
        "kind = 'sqlite'\npath = 'test.db'\ntable = 'j'",
        "kind = 'topic'\ntopic = 'b'",
    );
    world.apply(&toml);
    subscribe(&world, "b", "q");
    assert_eq!(
        world.try_apply(&toml).unwrap_err().to_string(),
        "line 8: the job would read what it writes to the topic b, to which arn:q is subscribed"
    );
}

#[test]
fn a_job_drains_a_queue_whose_backlog_fills_the_index() {
    let world = World::with_limits(fanwise_engine::Limits {
        account: Account::new(Sizes {
            index: 1 << 20,
            ..Sizes::default()
        }),
        ..<_>::default()
    });
    let queue = world.create_queue("q");
    let send = |count| world.wait(world.engine.send(queue, &vec![message(); count]));
    let sent = 100 * (0..100).take_while(|_| send(100).is_ok()).count();
    // A queue's share is about 738,000 bytes. An entry takes 256, but is admitted at 512 in case it opens a group.
    assert_eq!(sent, 2700);
    world.run(&reading_q("SELECT k INTO out FROM a"));
    world.pass(20.0);
    assert_eq!(world.rows("j").len(), sent);
    send(100).unwrap();
}

#[test]
fn a_full_server_does_not_use_up_the_receives_of_a_redrive_policy() {
    for moment in [DeadLetterMoment::NextReceive, DeadLetterMoment::LeaseEnd] {
        let store = fanwise_store::MemoryStore::with_capacity(50_000);
        let world = World::on(store, <_>::default());
        let [queue, filler, _] = ["q", "filler", "dead"].map(|it| world.create_queue(it));
        let mut redriven = (*world.engine.queue("arn:q").unwrap()).clone();
        redriven.dead_letter = Some(DeadLetter {
            queue: "arn:dead".into(),
            max_receives: 1,
            moment,
        });
        world.edit(|_| Change::PutQueue(redriven));
        world.wait(world.engine.send(queue, &[message()])).unwrap();
        let large = Message {
            body: "x".repeat(50_000),
            ..message()
        };
        world.wait(world.engine.send(filler, &[large])).unwrap();
        world.run(&reading_q("SELECT k INTO out FROM a"));
        world.pass(20.0);
        assert_eq!((world.rows("j"), world.messages("dead")), (vec![], vec![]));
        world.edit(|_| Change::DeleteQueue(filler));
        world.pass(5.0);
        assert_eq!(world.column("j", "k"), [1]);
    }
}

#[test]
fn a_message_may_hold_several_events_each_with_its_id_and_its_own_dead_letter() {
    let mut world = World::new();
    let query = "SELECT k, GetMetadataPropertyValue(a, 'EventId') AS id INTO out FROM a";
    world.run(&job("j", query, ""));
    world.apply(&job("later", query, ""));
    for body in [
        r#"[{"k":1}, 7, {"k":2}, 7]"#,
        "{\"k\":3}\noops\n{\"k\":3}\n",
        "[]",
        r#"{"k":4}"#,
    ] {
        world.publish("a", [body]);
        world.pass(0.012);
        world.crash();
    }
    world.start("later");
    world.pass(1.0);
    assert_eq!(world.column("j", "k"), [1, 2, 3, 3, 4]);
    assert_eq!(world.rows("j"), world.rows("later"));
    let ids: std::collections::BTreeSet<_> = world
        .rows("j")
        .iter()
        .map(|it| it["id"].to_string())
        .collect();
    assert_eq!((ids.len(), world.status("j").counts.events), (5, 8));
    assert_eq!(
        world.dead_letters("j"),
        ["malformed 7", "malformed 7", "malformed oops"]
    );
}

#[test]
fn a_missing_field_is_named_until_an_event_has_it() {
    let mut world = World::new();
    world.run(&job("j", "SELECT temprature, rare INTO out FROM a", ""));
    let missing = |world: &World| {
        let fields = world.status("j").missing_fields.into_iter();
        Vec::from_iter(fields.map(|it| (it.name, it.nearest.unwrap())))
    };
    assert_eq!(missing(&world), []);
    for event in [json!({ "rare": 1 }), json!({ "temperature": 1 })] {
        world.publish("a", [event]);
        world.pass(2.0);
        world.crash();
    }
    assert_eq!(
        missing(&world),
        [("temprature".into(), "temperature".into())]
    );
    world.publish("a", [json!({ "temprature": 1 })]);
    world.pass(1.0);
    assert_eq!(missing(&world), []);
}

#[test]
fn unread_messages_of_a_queue_are_destroyed_only_by_force() {
    let world = World::new();
    let queue = world.create_queue("q");
    let of_topic = job("j", "SELECT k INTO out FROM a", "");
    let of_queue = of_topic.replace("topic = 'a'", "queue = 'q'");
    let send = |k: i64| {
        let message = Message {
            body: json!({ "k": k }).to_string(),
            ..Message::default()
        };
        world.wait(world.engine.send(queue, &[message])).unwrap();
        world.pass(1.0);
    };
    let delete = |force| world.wait(world.jobs.delete("j", fanwise_jobs::Force { force }));
    world.apply(&of_queue);
    send(1);
    for refusal in [
        delete(false).unwrap_err(),
        world.try_apply(&of_topic).unwrap_err(),
    ] {
        assert!(
            refusal.to_string().contains("1 unread messages"),
            "{refusal}"
        );
    }
    world.run(&of_queue.replace("SELECT k", "SELECT k, 0 AS more"));
    send(2);
    assert_eq!(
        (world.column("j", "k"), delete(false)),
        (vec![1, 2], Ok(()))
    );

    world.apply(&of_queue);
    send(3);
    assert_eq!((delete(false).is_ok(), delete(true).is_ok()), (false, true));
}

#[test]
fn read_input_is_kept_for_a_day_and_gives_way_when_space_is_short() {
    let world = World::on(
        fanwise_store::MemoryStore::with_capacity(400_000),
        <_>::default(),
    );
    world.run(&job("j", "SELECT k INTO out FROM a", ""));
    let first = || {
        world
            .wait(world.engine.log_status(world.topic("a")))
            .unwrap()
            .first
    };
    world.publish("a", numbered([0]));
    world.pass(60.0);
    assert_eq!(first(), 0);
    for k in 1..100 {
        world.publish("a", [json!({ "k": k, "padding": "x".repeat(20_000) })]);
        world.pass(1.0);
    }
    assert!(first() > 50 && world.rows("j") == numbered(0..100));
}
