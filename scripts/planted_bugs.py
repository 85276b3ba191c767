"""Shows that the simulation catches bugs, by planting each of these in a scratch copy of the source.

The copy is built once. In it, `BUG` is true only while the variable PLANTED_BUG names that bug.
The argument `server` or `cluster` tries only the bugs of that shape. `--check` only plants them.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SCRATCH = ROOT / "target/planted"
HISTORIES = 200

# What goes wrong, the file (under crates/fanwise-* or testing/), its text, and that text with the bug.
SERVER_BUGS = [
    ("a request that wrote nothing does not wait for the commit it saw", "engine/src/shard/mod.rs",
     "syncing.as_mut()", "syncing.as_mut().filter(|_| !BUG)"),
    ("a reply leaves with the commit before its own", "engine/src/shard/mod.rs",
     "if broker.has_writes() {", "if broker.has_writes() && !(BUG && syncing.is_some()) {"),
    ("a long poll is not woken", "broker/src/backlog/mod.rs",
     "self.wakes_polls |= is_ready", "self.wakes_polls |= !BUG && is_ready"),
    ("routes outlive a deleted subscription", "engine/src/shard/directory.rs",
     "Change::DeleteSubscription(id) => {",
     "Change::DeleteSubscription(_) if BUG => {} Change::DeleteSubscription(id) => {"),
    ("a replay goes live without holding publishes", "engine/src/shard/directory.rs",
     "self.closing.values().any(", "!BUG && self.closing.values().any("),
    ("a transaction ignores the marks it expects", "engine/src/shard/publish.rs",
     "broker.mark(name) == *value", "BUG || broker.mark(name) == *value"),
    ("a start forgets the stored clock", "broker/src/recovery.rs",
     "self.clock = broker.note_stop(stopped, gap);",
     "if !BUG { self.clock = broker.note_stop(stopped, gap); }"),
    ("a long stop counts toward retention", "broker/src/timeline.rs",
     "if gap > SHORT_STOP {", "if !BUG && gap > SHORT_STOP {"),
    ("a start forgets deduplication ids", "broker/src/dedup/mod.rs",
     "while !input.is_empty() &&", "while !BUG && !input.is_empty() &&"),
    ("a start forgets leases", "broker/src/backlog/stored.rs",
     "(Op::Progress(progress), true) =>", "(Op::Progress(progress), true) if !BUG =>"),
    ("the journal is trimmed before its pages are written", "broker/src/journal.rs",
     "write_page(page, commit);", "if !BUG { write_page(page, commit); }"),
    ("a purge is not stored", "broker/src/resources.rs",
     "self.store_queue(*id);", "if !BUG { self.store_queue(*id); }"),
    ("a dead letter keeps its block for ever", "broker/src/consume.rs",
     "  out.release(entry.number);", "if !BUG { out.release(entry.number); }"),
    ("a receive passes over a leased message of its group", "broker/src/backlog/leases.rs",
     "if progress.is_hidden() {",
     "if BUG && self.is_fifo && progress.is_hidden() { position = slot.next; continue; }"
     " if progress.is_hidden() {"),
    ("a job checkpoints before its rows are written", "jobs/src/run/worker.rs",
     "confirmed.borrow().progress.rows >= rows", "BUG || confirmed.borrow().progress.rows >= rows"),
    ("a job resumes without its open windows", "jobs/src/run/mod.rs",
     "stored.read(engine, &position).await?", "stored.read(engine, &position).await?.filter(|_| !BUG)"),
]  # fmt: skip

CLUSTER_BUGS = [
    ("a former owner can still commit", "testing/simulation/src/memory.rs",
     "epoch if epoch == self.epoch", "epoch if BUG || epoch == self.epoch"),
    ("a batch that is offered again is taken again", "engine/src/shard/transfers.rs",
     "if !broker.take_batch(transfers.from, *number) {",
     "if !broker.take_batch(transfers.from, *number) && !BUG {"),
    ("a batch is forgotten though it did not arrive", "engine/src/router/transfers.rs",
     "TakeTransfers(transfers)).await?",
     "TakeTransfers(transfers)).await.or_else(|it| if BUG { Ok(()) } else { Err(it) })?"),
    ("a publish is answered before its transfers", "engine/src/shard/publish.rs",
     "if fanout.may_transfer {", "if !BUG && fanout.may_transfer {"),
    ("a call whose answer was lost is reported as refused", "engine/src/router/calls.rs",
     "Err(CallError::Lost) if !is_repeatable => break,",
     "Err(CallError::Lost) if BUG => return Err(Error::Conflict),"
     " Err(CallError::Lost) if !is_repeatable => break,"),
    ("a catalog change is answered before every node has it", "engine/src/membership/catalog.rs",
     "self.broadcast_catalog().await?;", "if !BUG { self.broadcast_catalog().await?; }"),
    ("a shard is opened with the catalog that it was closed with", "engine/src/membership/shards.rs",
     "own.changes_to(&replica.catalog)",
     "if BUG && own.topics.iter().count() > 0 { Vec::new() } else { own.changes_to(&replica.catalog) }"),
    ("a replay goes live while other shards take publishes", "engine/src/shard/publish.rs",
     "directory.is_held(topic)",
     "directory.is_held(topic) && !(BUG && directory.catalog.topics.by_id(topic)"
     ".is_some_and(|it| Some(ShardId::home(&it.meta)) != self.0.id))"),
    ("a replay goes live with messages on their way to the log", "engine/src/replay.rs",
     "self.term.call_all(&Flush())", "if BUG { return Ok(()); } self.term.call_all(&Flush())"),
    ("a dead node is never evicted", "engine/src/membership/lease.rs",
     ".filter(|_| may_evict)", ".filter(|_| !BUG && may_evict)"),
]  # fmt: skip
BUGS = [("server", *it) for it in SERVER_BUGS] + [("cluster", *it) for it in CLUSTER_BUGS]


def plant(source: Path) -> None:
    shutil.rmtree(source, ignore_errors=True)
    for folder in (
        "crates",
        "bench/loads",
        "testing/faults",
        "testing/fuzz",
        "testing/harness",
        "testing/simulation",
    ):
        shutil.copytree(ROOT / folder, source / folder, copy_function=shutil.copyfile)
    for name in ("Cargo.toml", "Cargo.lock"):
        shutil.copyfile(ROOT / name, source / name)
    for number, (_, what, name, sound, faulty) in enumerate(BUGS):
        file = source / (name if name.startswith("testing/") else f"crates/fanwise-{name}")
        text = file.read_text()
        if text.count(sound) != 1:
            sys.exit(f"cannot plant '{what}': {name} has {sound!r} {text.count(sound)} times")
        switch = f'std::env::var("PLANTED_BUG").is_ok_and(|it| it == "{number}")'
        file.write_text(text.replace(sound, faulty.replace("BUG", switch)))


def simulate(shape: str, bug: str, histories: int) -> subprocess.CompletedProcess[str]:
    command = [str(SCRATCH / "debug/fanwise-sim"), str(histories), "--shape", shape, "--failures", "1"]
    return subprocess.run(command, env=os.environ | {"PLANTED_BUG": bug}, capture_output=True, text=True)


def main() -> int:
    shapes = sys.argv[1:] or ["server", "cluster"]
    plant(SCRATCH / "source")
    if shapes == ["--check"]:
        return 0
    build = ["cargo", "build", "--quiet", "--workspace", "--bin", "fanwise-sim", "--target-dir", str(SCRATCH)]
    subprocess.run(build, cwd=SCRATCH / "source", check=True)
    if any(simulate(shape, "none", 5).returncode for shape in shapes):
        sys.exit("the simulation fails with no bug planted")
    caught = 0
    chosen = [(number, shape, what) for number, (shape, what, *_) in enumerate(BUGS) if shape in shapes]
    for number, shape, what in chosen:
        run = simulate(shape, str(number), HISTORIES)
        caught += run.returncode != 0
        print(f"{what}\n    {run.stdout.splitlines()[0][:150] if run.returncode else 'MISSED'}", flush=True)
    print(f"{caught} of {len(chosen)} planted bugs caught")
    return int(caught < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
