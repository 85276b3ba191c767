//! The quick form of the simulation, and tests of the simulation itself.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;

use fanwise_sim::{Flaw, Promise, Shape, simulate};

/// Demands that each of `tried` happens in some history.
fn keep_every_promise(shape: Shape, seeds: Range<u64>, tried: &[&str]) {
    let mut totals = BTreeMap::<_, u64>::new();
    for seed in seeds {
        let summary = simulate(shape, seed, None)
            .unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
        for (what, count) in summary.counts {
            *totals.entry(what).or_default() += count;
        }
    }
    for what in tried {
        assert!(
            totals.get(what).is_some_and(|count| *count > 0),
            "no {what}"
        );
    }
}

#[test]
fn a_servers_histories_keep_every_promise_and_try_everything() {
    let tried = [
        "ambiguous commits",
        "calls with no answer",
        "clock steps",
        "crashes",
        "dead letters delivered",
        "failed commits",
        "failed reads",
        "job rows",
        "job stops",
        "long stops",
        "lost database connections",
        "move tasks",
        "purges",
        "replays under load",
        "spells of a nearly full disk",
        "steps back of the clock",
        "subscription changes",
        "transactions",
        "transactions refused",
    ];
    keep_every_promise(Shape::Server, 0..16, &tried);
}

#[test]
fn a_clusters_histories_keep_every_promise_and_try_every_fault() {
    let tried = [
        "ambiguous commits",
        "crashes",
        "cuts from one of two databases",
        "cuts from peers",
        "cuts from the database",
        "graceful leaves",
        "job rows",
        "jobs with two inputs",
        "joins",
        "living nodes that refuse their peers",
        "outages of the database",
        "pauses past the lease",
        "queues that joined",
        "queues that stayed",
        "replays under load",
        "spells of loss and lag",
    ];
    keep_every_promise(Shape::Cluster, 0..6, &tried);
}

#[test]
fn one_seed_gives_one_history() {
    for (shape, seeds) in [(Shape::Server, 100..104), (Shape::Cluster, 100..102)] {
        let run = || {
            let histories = seeds
                .clone()
                .map(|seed| simulate(shape, seed, None).unwrap());
            histories.collect::<Vec<_>>()
        };
        let first = run();
        assert_eq!(first, run());
        assert_ne!(first[0].digest, first[1].digest);
    }
}

#[test]
fn a_disk_that_breaks_its_contract_is_caught() {
    for flaw in [
        Flaw::AnswersBeforeSync,
        Flaw::TearsCommits,
        Flaw::LosesWrites,
    ] {
        // Half a commit may trip an assertion of the broker's first, and it is the checks that are on trial here.
        let is_caught = |seed| {
            catch_unwind(|| simulate(Shape::Server, seed, Some(flaw))).is_ok_and(|it| it.is_err())
        };
        assert!((8..47).any(is_caught), "{flaw:?}");
    }
    let leak = simulate(Shape::Server, 0, Some(Flaw::KeepsBodies)).unwrap_err();
    assert_eq!(leak.promise, Promise::NoLeaks);
}
