"""The database of each released schema opens whole, and never has nodes of two releases."""

import contextlib
import json
import tarfile

import psycopg
import pytest
from aws_helpers import Queue, bodies, subscribe, wait_for
from cluster import Cluster, ReplicatedPostgres
from harness import ROOT
from job_user import JobUser

SCHEMAS = [2]
FROM_THE_START = {"PointType": "Timestamp", "StartingPoint": "2020-01-01T00:00:00Z"}


def take(queue, count):
    taken = []
    wait_for(lambda: taken.extend(queue.drain()) or len(taken) >= count)
    return bodies(taken)


def check_topic(user, name, topic):
    """Its backlog and its archive are whole, and what is published now follows them."""
    user.sns.publish(TopicArn=topic, Message="20", MessageGroupId="g0", MessageDeduplicationId="20")
    replayed = Queue(user.sqs, f"{name}-replayed.fifo")
    subscribe(user.sns, topic, "sqs", replayed.arn, RawMessageDelivery=True, ReplayPolicy=FROM_THE_START)
    for queue in Queue(user.sqs, f"{name}.fifo"), replayed:
        numbers = [int(it) for it in take(queue, 21)]
        assert sorted(numbers, key=lambda it: it % 10) == sorted(range(21), key=lambda it: it % 10)


def check_jobs(user):
    user.start("stopped")
    user.publish({"k": "a", "v": 3})
    for name in ("running", "stopped"):
        rows = sorted((it["v"], it["previous"]) for it in map(json.loads, take(Queue(user.sqs, name), 3)))
        assert rows[:2] == [(1, None), (2, 1)] and [it[0] for it in rows] == [1, 2, 3]


def check_new_topic(user):
    """It lives on another shard than the old queue that joins it, and than the old job that reads it."""
    topic = user.sns.create_topic(Name="new.fifo", Attributes={"FifoTopic": "true"})["TopicArn"]
    queue = Queue(user.sqs, "empty.fifo")
    subscribe(user.sns, topic, "sqs", queue.arn, RawMessageDelivery=True)
    toml = "name = 'running'\nquery = 'SELECT v FROM events'\ninputs.events.topic = 'new.fifo'\n"
    user.call("", {"toml": toml + "outputs.output = { kind = 'queue', queue = 'running' }"})
    user.sns.publish(TopicArn=topic, Message='{"v":4}', MessageGroupId="g", MessageDeduplicationId="4")
    assert take(queue, 1) == take(Queue(user.sqs, "running"), 1) == ['{"v":4}']


@pytest.mark.parametrize("schema", SCHEMAS)
def test_an_upgrade_waits_for_the_old_nodes_and_keeps_all_that_they_stored(schema, fanwise, tmp_path):
    with tarfile.open(ROOT / f"testing/formats/schema-{schema}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    with contextlib.closing(ReplicatedPostgres()) as postgres:
        postgres.make_quick()
        with postgres.connect() as connection:
            connection.execute((tmp_path / "dump.sql").read_text())
        flags = ["--allow-unsafe-store", "--store", postgres.url()]

        postgres.execute("UPDATE fanwise.nodes SET renewed = now() + interval '1 hour'")
        refused = fanwise("serve", "--listen", "127.0.0.1:0", *flags)
        assert refused.returncode == 1 and "an earlier release still runs at 127.0.0.1" in refused.stderr
        assert postgres.execute("SELECT max(version) FROM fanwise.migrations") == [{"max": schema}]

        postgres.execute("UPDATE fanwise.nodes SET renewed = now() - interval '4.5 s'")
        with Cluster(tmp_path, lambda _: flags, 2) as cluster:
            with pytest.raises(psycopg.errors.NotNullViolation):
                postgres.execute("INSERT INTO fanwise.nodes (address) VALUES ('as an old node joins')")
            user = JobUser(cluster)
            for name, topic in json.loads((tmp_path / "facts.json").read_text()).items():
                check_topic(user, name, topic)
            check_jobs(user)
            check_new_topic(user)
