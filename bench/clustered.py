"""Loads on a cluster: what each delivery costs the nodes and the database, and how long a failover takes.

FANWISE_BASELINE names another build, which takes turns with this one.
FANWISE_SHAPES is a regular expression that picks rows by their names.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from botocore.exceptions import BotoCoreError, ClientError
from cluster import Cluster, ReplicatedPostgres
from harness import BINARY, Endpoint, Server
from job_user import eventually
from rig import GENERATOR, RATE, Report, Scale, cpu_seconds, load, medians, rounded, table

SETTINGS = ["max_wal_size = '8GB'", "wal_buffers = '64MB'", "shared_buffers = '1GB'"]
SPREAD_QUEUE = {"FifoQueue": "true", "VisibilityTimeout": "120", "DeduplicationScope": "messageGroup"}

# A load runs this many seconds before it is measured, and as many after.
MARGIN = 1

COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    RATE: ("Deliveries a second", rounded),
    "nodes": ("Nodes' CPU for each", "{:.1f} µs".format),
    "database": ("Database's CPU for each", "{:.1f} µs".format),
    "wal": ("WAL bytes for each", "{:.0f}".format),
    "per_commit": ("Deliveries for each transaction", "{:.1f}".format),
    "share": ("Busiest node's share of the messages", "{:.0%}".format),
    "evictions": ("Evictions under load", "{:.0f}".format),
    "outage": ("Service back after `kill -9`", "{:.1f} s".format),
}


@dataclass(frozen=True)
class Shape:
    """Without nodes, it is a single server. Topics have default settings, unless the one topic is spread.

    A database that is far is a round trip of 1 ms away.
    """

    nodes: int
    topics: int = 1
    is_spread: bool = False
    is_failover: bool = False
    is_far: bool = False


SHAPES = {
    "A single server, without PostgreSQL": Shape(0),
    "1 node, 1 topic": Shape(1),
    "1 node, 32 topics": Shape(1, topics=32),
    "1 node, 1 topic, database 1 ms away": Shape(1, is_far=True),
    "4 nodes, 32 topics": Shape(4, topics=32),
    "1 node, 1 spread topic": Shape(1, is_spread=True),
    "4 nodes, 1 spread topic": Shape(4, is_spread=True),
    "Failover: 4 nodes, beside busy processes": Shape(4, is_spread=True, is_failover=True),
}


def make_spread(front: Endpoint) -> None:
    """These settings spread a topic's groups over the shards. The load uses what it finds under its names."""
    attributes = {"FifoTopic": "true", "FifoThroughputScope": "MessageGroup"}
    front.client("sns").create_topic(Name="load.fifo", Attributes=attributes)
    for number in range(3):
        front.client("sqs").create_queue(QueueName=f"load-{number}.fifo", Attributes=SPREAD_QUEUE)


def deleted_on(node: Server) -> float:
    """The messages whose deletion this node's shards have committed."""
    with urllib.request.urlopen(f"{node.endpoint}/metrics", timeout=60) as answer:
        lines = answer.read().decode().splitlines()
    return sum(float(it.split()[-1]) for it in lines if it.startswith("fanwise_queue_messages_deleted"))


@contextlib.contextmanager
def running(*command: object) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(list(map(str, command)), text=True, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def loading(shape: Shape, port: int, nodes: list[Server], seconds: int) -> Iterator[subprocess.Popen[str]]:
    """Gives the generator once messages flow. They do so for at least `seconds` more."""
    options = ["--name", "load", "--topics", shape.topics, "--seconds", seconds + 2 * MARGIN]
    with running(GENERATOR, "load", "sns", "--target", f"127.0.0.1:{port}", *options) as generator:
        eventually(lambda: generator.poll() is not None or any(map(deleted_on, nodes)), 300, pause=0.1)
        time.sleep(MARGIN)
        yield generator


def fail(generator: subprocess.Popen[str]) -> SystemExit:
    return SystemExit(f"The load failed: {generator.communicate()[0]}")


def costs(scale: Scale, shape: Shape, port: int, nodes: list[Server], postgres: ReplicatedPostgres) -> Report:
    """From the middle of a load, so that making and deleting its resources is left out."""

    def readings() -> tuple[Report, list[float]]:
        [totals] = postgres.execute(
            "SELECT (pg_current_wal_lsn() - '0/0')::bigint AS wal, txid_current() AS transactions"
        )
        deleted = [deleted_on(it) for it in nodes]
        totals["nodes"] = sum(cpu_seconds(it.process.pid) for it in nodes) * 1e6
        totals["database"] = cpu_seconds(postgres.process.pid) * 1e6
        return totals | {"seconds": time.monotonic()}, deleted

    seconds = scale.seconds(4)
    with loading(shape, port, nodes, seconds) as generator:
        before, deleted_before = readings()
        time.sleep(seconds)
        after, deleted_after = readings()
        if generator.wait() != 0:
            raise fail(generator)
    shares = [end - start for start, end in zip(deleted_before, deleted_after, strict=True)]
    used, delivered = {name: after[name] - before[name] for name in after}, sum(shares)
    if delivered <= 0:
        raise SystemExit("The load ended before it was measured: the machine is too busy")
    report = {RATE: delivered / used["seconds"], "nodes": used["nodes"] / delivered}
    if shape.nodes:
        report |= {name: used[name] / delivered for name in ("database", "wal")}
        report["per_commit"] = delivered / used["transactions"]
    if shape.nodes > 1:
        report["share"] = max(shares) / delivered
    return report


def seconds_to_serve(cluster: Cluster) -> float:
    """Kills the leader, and waits until every shard has taken a message through the balancer."""
    sqs = cluster.client("sqs")
    url = sqs.get_queue_url(QueueName="probe.fifo")["QueueUrl"]

    def is_sent(groups: range) -> bool:
        same = ["Id", "MessageBody", "MessageGroupId", "MessageDeduplicationId"]
        entries = [dict.fromkeys(same, str(it)) for it in groups]
        with contextlib.suppress(BotoCoreError, ClientError):
            return not sqs.send_message_batch(QueueUrl=url, Entries=entries).get("Failed")
        return False

    killed = time.monotonic()
    cluster.nodes[0].kill()
    # Enough groups to leave no shard out.
    for first in range(0, 100, 10):
        eventually(partial(is_sent, range(first, first + 10)))
    return time.monotonic() - killed


def failover(scale: Scale, shape: Shape, cluster: Cluster) -> Report:
    """Full load, with a busy process for each core beside it, and then a kill in the middle of the load."""
    cluster.client("sqs").create_queue(QueueName="probe.fifo", Attributes=SPREAD_QUEUE)
    seconds, members = scale.seconds(8), cluster.member_ids()
    spin = f"import time\nend = time.monotonic() + {seconds}\nwhile time.monotonic() < end: pass"
    with (
        loading(shape, cluster.port, cluster.nodes, seconds + 60) as generator,
        contextlib.ExitStack() as stack,
    ):
        for busy in [
            stack.enter_context(running(sys.executable, "-c", spin)) for _ in os.sched_getaffinity(0)
        ]:
            busy.wait()
        # A node that is evicted joins again under a new id.
        evictions = len(members - cluster.member_ids())
        if generator.poll() is not None and not evictions:
            raise fail(generator)
        return {"evictions": evictions, "outage": seconds_to_serve(cluster)}


@contextlib.contextmanager
def new_database(postgres: ReplicatedPostgres, is_far: bool) -> Iterator[str]:
    """Gives its URL."""
    postgres.execute("DROP DATABASE IF EXISTS bench WITH (FORCE)")
    url = postgres.create("bench")
    if not is_far:
        yield url
        return
    with running(GENERATOR, "delay", "--to", postgres.port) as proxy:
        assert proxy.stdout
        yield url.replace(f":{postgres.port}/", f":{int(proxy.stdout.readline())}/")


def measure(scale: Scale, postgres: ReplicatedPostgres, shape: Shape, binary: Path) -> Report:
    with tempfile.TemporaryDirectory() as folder, new_database(postgres, shape.is_far) as url:
        if not shape.nodes:
            with Server(Path(folder), binary=binary) as server:
                return costs(scale, shape, server.port, [server], postgres)
        with Cluster(Path(folder), lambda _: ["--store", url], shape.nodes, binary=binary) as cluster:
            front = cluster if shape.nodes > 1 else cluster.nodes[0]
            if shape.is_spread:
                make_spread(front)
            if shape.is_failover:
                return failover(scale, shape, cluster)
            return costs(scale, shape, front.port, cluster.nodes, postgres)


def builds() -> dict[str, Path]:
    """By what their rows' names end in."""
    baseline = os.environ.get("FANWISE_BASELINE")
    return {"": BINARY} | ({" (baseline)": Path(baseline).resolve()} if baseline else {})


@contextlib.contextmanager
def tuned_postgres() -> Iterator[ReplicatedPostgres]:
    with contextlib.closing(ReplicatedPostgres()) as postgres:
        for setting in SETTINGS:
            postgres.execute(f"ALTER SYSTEM SET {setting}")
        postgres.restart(signal.SIGINT)
        yield postgres


def fill_and_drain(scale: Scale, postgres: ReplicatedPostgres, cache: str, binary: Path) -> Report:
    """Twice as many connections drain as fill, since a message takes one call to send and two to consume."""
    with (
        tempfile.TemporaryDirectory() as folder,
        new_database(postgres, is_far=True) as url,
        Cluster(Path(folder), lambda _: ["--store", url, "--cache-memory", cache], 1, binary=binary) as it,
    ):
        port = it.nodes[0].port
        filled = load("sqs", port, "--publishers", 16, "--fill", scale.count(200_000))
        return filled | {RATE: load("sqs", port, "--consumers", 32, "--drain")[RATE]}


def cluster_backlog(scale: Scale) -> str:
    with tuned_postgres() as postgres:
        contenders: dict[str, Callable[[], Report]] = {
            name + suffix: partial(fill_and_drain, scale, postgres, cache, binary)
            for name, cache in [("Within the cache", "2GiB"), ("Beyond the cache", "4MiB")]
            for suffix, binary in builds().items()
        }
        results = medians(scale, contenders)
    return table(
        ["Backlog", "Sent a second", "Received and deleted a second"],
        ([name, rounded(it["published_per_s"]), rounded(it[RATE])] for name, it in results.items()),
    )


def cluster(scale: Scale) -> str:
    shapes = {
        name: it for name, it in SHAPES.items() if re.search(os.environ.get("FANWISE_SHAPES", ""), name)
    }
    if not shapes:
        raise SystemExit(f"FANWISE_SHAPES matches none of: {'; '.join(SHAPES)}")
    with tuned_postgres() as postgres:
        contenders: dict[str, Callable[[], Report]] = {
            name + suffix: partial(measure, scale, postgres, shape, binary)
            for name, shape in shapes.items()
            for suffix, binary in builds().items()
        }
        results = medians(scale, contenders, worst={"evictions", "outage"})
    return table(
        ["Shape", *(title for title, _ in COLUMNS.values())],
        (
            [name, *(show(it[field]) if field in it else "" for field, (_, show) in COLUMNS.items())]
            for name, it in results.items()
        ),
    )
