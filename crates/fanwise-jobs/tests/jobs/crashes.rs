//! Seeded crashes, stops and lost connections change no row.

use serde_json::json;

use crate::world::*;

const QUERIES: [&str; 5] = [
    "SELECT k, v, GetMetadataPropertyValue(a, 'EventId') AS id, System.Timestamp() AS t INTO out FROM a",
    "SELECT k, AVG(v) AS mean, System.Timestamp() AS t INTO out FROM a TIMESTAMP BY at GROUP BY k, HoppingWindow(second, 3, 1)",
    "SELECT k, COUNT(*) AS n, System.Timestamp() AS t INTO out FROM a TIMESTAMP BY at OVER k GROUP BY k, TumblingWindow(second, 2)",
    "SELECT x.v, y.v AS w INTO out FROM a x LEFT JOIN b y ON x.k = y.k AND DATEDIFF(millisecond, x, y) BETWEEN 0 AND 500",
    "SELECT k, v, LAG(v) OVER (PARTITION BY k LIMIT DURATION(second, 2)) AS previous INTO out FROM a TIMESTAMP BY at",
];

fn definition(name: &str, query: &str) -> String {
    job(
        name,
        query,
        if query.contains("JOIN") {
            "[inputs.b]\ntopic = 'b'"
        } else {
            ""
        },
    )
}

/// Publishes for a while and calls `disturb` in between. Then a job that nothing disturbed must give the same rows.
fn compare(seed: u64, mut disturb: impl FnMut(&mut World, &mut fastrand::Rng, &str)) {
    let (mut world, mut random) = (World::new(), fastrand::Rng::with_seed(seed));
    let query = QUERIES[seed as usize % QUERIES.len()];
    world.apply(&definition("calm", query));
    world.run(&definition("rough", query));
    for _ in 0..60 {
        let (now, count) = (world.seconds(), random.usize(1..6));
        let event = |_| match random.u8(..20) {
            0 => json!("no object"),
            _ => {
                json!({ "k": random.u8(..4), "v": random.u16(..), "at": at(now - random.f64() * 7.0)["at"] })
            }
        };
        let events: Vec<_> = (0..count).map(event).collect();
        world.publish(if random.u8(..3) == 0 { "b" } else { "a" }, events);
        world.pass(random.f64().powi(4));
        disturb(&mut world, &mut random, query);
    }
    world.start("rough");
    world.pass(60.0);
    world.start("calm");
    world.pass(2.0);
    assert!(world.rows("calm").len() > 10, "seed {seed}");
    assert_eq!(
        world.rows("rough"),
        world.rows("calm"),
        "seed {seed}: {:?}",
        world.status("rough")
    );
    let (mut rough, calm) = (world.status("rough"), world.status("calm"));
    for output in &mut rough.outputs {
        output.place = output.place.replace("rough", "calm");
    }
    assert_eq!(
        (rough.counts, rough.outputs),
        (calm.counts, calm.outputs),
        "seed {seed}"
    );
    let bodies = |queue| {
        let mut bodies: Vec<_> = world
            .messages(queue)
            .iter()
            .map(|it| attribute(it, "fanwise.id").to_owned())
            .collect();
        bodies.sort();
        bodies
    };
    assert_eq!(
        bodies("rough-dead-letters"),
        bodies("calm-dead-letters"),
        "seed {seed}"
    );
}

fn shake(world: &mut World, random: &mut fastrand::Rng) {
    match random.u8(..12) {
        0 | 1 => world.crash(),
        2 => world.stop("rough"),
        3..6 => world.start("rough"),
        6 => world
            .database
            .lock()
            .mishaps
            .push_back(Mishap::LostBeforeCommit),
        7 => world
            .database
            .lock()
            .mishaps
            .push_back(Mishap::LostAfterCommit),
        _ => {}
    }
}

#[test]
fn crashes_stops_and_lost_connections_change_no_row() {
    (0..25).for_each(|seed| compare(seed, |world, random, _| shake(world, random)));
}

#[test]
fn two_jobs_on_one_input_agree_though_only_one_was_stopped_and_started() {
    for seed in 0..5 {
        compare(seed, |world, random, _| {
            world.start("calm");
            if random.bool() {
                world.stop("rough")
            } else {
                world.start("rough")
            }
        });
    }
}

#[test]
fn edits_that_keep_the_meaning_change_no_row_even_among_crashes() {
    for seed in 100..125 {
        compare(seed, |world, random, query| {
            shake(world, random);
            if random.u8(..5) == 0 {
                world.apply(&definition(
                    "rough",
                    &format!("{query} -- {}", random.u32(..)),
                ));
            }
        });
    }
}
