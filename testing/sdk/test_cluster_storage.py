"""What a cluster keeps in PostgreSQL: its backups, deep backlogs, and a size to stay under."""

import collections
import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from aws_helpers import Queue, bodies
from botocore.exceptions import ClientError
from cluster import ReplicatedPostgres
from job_user import JobUser, eventually

COPY = """
name = "copy"
query = "SELECT name, n INTO copy FROM events"
[inputs.events]
topic = "spread.fifo"
[outputs.copy]
kind = "queue"
queue = "copied"
"""


@pytest.fixture(scope="module")
def postgres():
    with contextlib.closing(ReplicatedPostgres()) as server:
        server.make_quick()
        yield server


def stores(postgres, *names):
    return [flag for name in names for flag in ("--store", postgres.create(name))]


def publish(sns, topic, publisher, n):
    """One message to each of the publisher's groups."""
    entries = [
        {
            "Id": group,
            "Message": json.dumps({"name": group, "n": n}),
            "MessageGroupId": group,
            "MessageDeduplicationId": f"{group}/{n}",
        }
        for group in (f"g{publisher}-{at}" for at in range(5))
    ]
    assert not sns.publish_batch(TopicArn=topic, PublishBatchRequestEntries=entries)["Failed"]


def by_group(messages):
    groups = collections.defaultdict(list)
    for body in map(json.loads, bodies(messages)):
        groups[body["name"]].append(body["n"])
    return groups


def test_a_backup_under_load_restores_whole_to_a_cluster_and_to_a_single_server(
    postgres, make_server, fanwise, tmp_path
):
    backup, key = tmp_path / "backup", ["--encryption-key-file", tmp_path / "keys"]
    assert fanwise("encryption", "add-key", key[1]).returncode == 0
    flags = ["--allow-unsafe-store", *key, *stores(postgres, "first", "second")]
    nodes = [make_server(*flags).start() for _ in range(2)]
    user = JobUser(nodes[0])
    attributes = {"FifoTopic": "true", "FifoThroughputScope": "MessageGroup"}
    topic = user.sns.create_topic(Name="spread.fifo", Attributes=attributes)["TopicArn"]
    # The second gets its messages by transfers between the databases, and so does the job.
    for queue in Queue(user.sqs, "near.fifo", DeduplicationScope="messageGroup"), Queue(user.sqs, "far.fifo"):
        raw = {"RawMessageDelivery": "true"}
        user.sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=queue.arn, Attributes=raw)
    Queue(user.sqs, "copied")
    user.call("", {"toml": COPY})
    user.start("copy")
    held = Queue(user.sqs, "held")
    held.send("purged", MessageGroupId="a")
    user.sqs.purge_queue(QueueUrl=held.url)
    for group in "abcdef":
        held.send(group, MessageGroupId=group)
    leased = []
    while len(leased) < 6:
        leased += user.sqs.receive_message(QueueUrl=held.url, VisibilityTimeout=600).get("Messages", [])

    accepted, is_over = [0] * 3, threading.Event()

    def keep_publishing(publisher):
        while not is_over.is_set():
            publish(user.sns, topic, publisher, accepted[publisher])
            accepted[publisher] += 1

    with ThreadPoolExecutor() as pool:
        publishers = [pool.submit(keep_publishing, it) for it in range(3)]
        try:
            eventually(lambda: min(accepted) >= 2)
            before = list(accepted)
            outcome = fanwise("backup", backup, "--endpoint", nodes[1].endpoint)
        finally:
            is_over.set()
    assert outcome.returncode == 0, outcome.stderr
    assert [it.result() for it in publishers] == [None] * 3
    for node in nodes:
        node.kill()
    assert b"spread.fifo" not in backup.read_bytes()
    _, is_whole, size = fanwise("verify", backup, *key).stdout.strip().partition(" is whole: ")
    assert is_whole

    store = stores(postgres, "third")
    single, cluster = make_server(*key), make_server("--allow-unsafe-store", *key, *store)
    for server, target in (single, ["--data", single.data]), (cluster, store):
        outcome = fanwise("restore", backup, *target, *key)
        assert f"restored {size} into" in outcome.stdout, outcome.stderr
        server.start()
        exported = fanwise("export", "held", "--endpoint", server.endpoint).stdout
        assert len(exported.splitlines()) == len(leased)
        check_restored(JobUser(server), topic, leased, before)

    assert fanwise("backup", backup, "--endpoint", single.endpoint).returncode == 0
    assert "cannot become a cluster again" in fanwise("restore", backup, *stores(postgres, "no"), *key).stderr


def check_restored(user, topic, leased, accepted):
    held = Queue(user.sqs, "held")
    assert user.drain("held") == []
    for message in leased:
        handle = message["ReceiptHandle"]
        user.sqs.change_message_visibility(QueueUrl=held.url, ReceiptHandle=handle, VisibilityTimeout=0)
    assert {it["MessageId"] for it in user.drain("held")} == {it["MessageId"] for it in leased}

    for publisher in range(3):
        publish(user.sns, topic, publisher, 0)
        publish(user.sns, topic, publisher, -1)
    near = by_group(user.drain("near.fifo"))
    assert len(near) == 15
    for group, numbers in near.items():
        assert numbers == [*range(len(numbers) - 1), -1] and len(numbers) > accepted[int(group[1])]
    assert by_group(user.drain("far.fifo")) == near
    count = sum(map(len, near.values()))
    user.wait("copy", lambda it: it["outputs"][0]["written"] >= count)
    copied = by_group(user.drain("copied"))
    assert {it: sorted(copied[it]) for it in copied} == {it: sorted(near[it]) for it in near}


def test_a_backlog_beyond_the_cache_is_read_in_few_statements(postgres, make_server):
    flags = stores(postgres, "deep")
    postgres.execute("ALTER DATABASE deep SET log_statement = 'all'")
    postgres.execute("ALTER DATABASE deep SET log_parameter_max_length = 0")
    user = JobUser(make_server("--allow-unsafe-store", "--cache-memory", "64KiB", *flags).start())
    queue = Queue(user.sqs, "deep.fifo")
    sent = [f"{n:9000}" for n in range(600)]
    for start in range(0, len(sent), 10):
        entries = [
            {"Id": str(n), "MessageBody": sent[n], "MessageGroupId": str(n), "MessageDeduplicationId": str(n)}
            for n in range(start, start + 10)
        ]
        user.sqs.send_message_batch(QueueUrl=queue.url, Entries=entries)
    assert bodies(user.drain("deep.fifo")) == sent
    reads = (postgres.folder / "log").read_text().count("FROM fanwise.records WHERE key = ANY")
    assert 0 < reads < 30, "there were 60 receives"


def test_a_nearly_full_database_refuses_publishes_until_it_is_drained(postgres, make_server):
    flags = ["--allow-unsafe-store", "--max-store-size", "32MiB", *stores(postgres, "small")]
    user = JobUser(make_server(*flags).start())
    queue = Queue(user.sqs, "large")

    def fill():
        for count in range(100):
            try:
                queue.send("x" * 1_000_000)
            except ClientError as refusal:
                assert "storage" in str(refusal)
                return count
        raise AssertionError("nothing was refused")

    def free_bytes():
        [line] = (it for it in user.metrics().splitlines() if it.startswith("fanwise_storage_free_bytes"))
        return float(line.split()[-1])

    for _ in range(2):
        count = fill()
        with postgres.connect("small") as connection:
            sizes = "pg_total_relation_size('fanwise.records') + pg_total_relation_size('fanwise.commits')"
            assert connection.execute(f"SELECT {sizes}").fetchone()[0] < 32 << 20
        assert len(user.drain("large")) == count > 12
        eventually(lambda: free_bytes() > 24 << 20)
