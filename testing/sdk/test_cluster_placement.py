"""Topics, jobs and HTTP subscriptions with default settings use every node, and any node shows them all."""

import contextlib
import json
import re
from datetime import UTC, datetime

import pytest
from aws_helpers import Queue, bodies, subscribe
from botocore.exceptions import ClientError
from cluster import Cluster, ReplicatedPostgres
from harness import free_port
from job_user import JobUser, eventually

TOPICS, JOBS = 16, 8
ATTRIBUTES = {"FifoTopic": "true", "ContentBasedDeduplication": "true"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.closing(ReplicatedPostgres()) as postgres:
        postgres.make_quick()
        folder = tmp_path_factory.mktemp("cluster")
        (folder / "fanwise.toml").write_text("[queues.capped]\nquota = { messages = 1 }")
        flags = ["--allow-unsafe-store", "--store", postgres.url(), "--config", folder / "fanwise.toml"]
        with Cluster(folder, lambda _: flags, 4) as it:
            yield it


@pytest.fixture(scope="module")
def users(cluster):
    return [JobUser(node) for node in cluster.nodes]


@pytest.fixture(scope="module")
def topics(users):
    names = (f"t{it}.fifo" for it in range(TOPICS))
    return [users[0].sns.create_topic(Name=it, Attributes=ATTRIBUTES)["TopicArn"] for it in names]


def series(user, name):
    """A metric's values on one node."""
    return [float(it) for it in re.findall(rf"^fanwise_{name}{{.*}} (\S+)$", user.metrics(), re.MULTILINE)]


def test_each_node_has_its_share_of_topics_with_their_queues(users, topics):
    for number, topic in enumerate(topics):
        user = users[number % 4]
        subscribe(user.sns, topic, "sqs", Queue(user.sqs, f"q{number}.fifo").arn)
        for count in range(number + 1 if number < 4 else 1):
            user.sns.publish(TopicArn=topic, Message=str(count), MessageGroupId="g")
    for user in users:
        published = sorted(filter(None, series(user, "topic_messages_published_total")))
        assert len(published) == TOPICS / 4
        assert sorted(filter(None, series(user, "queue_messages_enqueued_total"))) == published


def test_jobs_run_with_their_topics_and_move_with_their_shards(cluster, users, topics):
    out = Queue(users[0].sqs, "out")
    for number in range(JOBS):
        # The second input lives on another shard.
        toml = f"""name = 'j{number}'
            query = 'SELECT {number} AS job, n FROM own UNION SELECT {number} AS job, n FROM common'
            inputs = {{ own.topic = 't{number}.fifo', common.topic = 't{JOBS}.fifo' }}
            outputs.output = {{ kind = 'queue', queue = 'out' }}"""
        users[number % 4].call("", {"toml": toml})
        users[(number + 1) % 4].start(f"j{number}")

    def check_rows(user, n):
        for topic in topics[: JOBS + 1]:
            body = json.dumps({"n": n + (topic == topics[JOBS])})
            user.sns.publish(TopicArn=topic, Message=body, MessageGroupId="g")
        rows, out.sqs = [], user.sqs
        eventually(lambda: rows.extend(map(json.loads, bodies(out.drain()))) or len(rows) >= 2 * JOBS)
        expected = [(job, it) for job in range(JOBS) for it in (n, n + 1)]
        assert sorted((it["job"], it["n"]) for it in rows) == expected

    check_rows(users[0], 0)
    jobs = users[3].call("")["jobs"]
    assert [it["name"] for it in jobs] == [f"j{it}" for it in range(JOBS)]
    assert [it["source_id"] for it in jobs[0]["inputs"]] == [topics[0], topics[JOBS]]
    assert len({it["node"] for it in jobs}) == 4
    assert [len(series(it, "job_backlog_events")) for it in users] == [JOBS / 4] * 4

    leaving, staying, *_ = cluster.owner_first(jobs[0])
    assert leaving.stop() == 0
    user = JobUser(staying)
    check_rows(user, 2)
    assert user.call("/j0/stop", {})["node"] != jobs[0]["node"]
    leaving.start()
    cluster.wait_until_even()


def test_a_job_reads_the_past_of_archives_on_different_nodes(users):
    user, attributes = users[0], ATTRIBUTES | {"ArchivePolicy": '{"MessageRetentionPeriod": 1}'}
    archived = [user.sns.create_topic(Name=f"{it}.fifo", Attributes=attributes)["TopicArn"] for it in "ab"]
    before, out, rows = datetime.now(UTC).isoformat(), Queue(user.sqs, "past"), []
    for number, topic in enumerate(archived):
        user.sns.publish(TopicArn=topic, Message=json.dumps({"n": number}), MessageGroupId="g")
    toml = """name = 'past'
        query = 'SELECT n FROM a UNION SELECT n FROM b'
        inputs = { a.topic = 'a.fifo', b.topic = 'b.fifo' }
        outputs.output = { kind = 'queue', queue = 'past' }"""
    user.call("", {"toml": toml})
    user.call("/past/start", {"from": before})
    eventually(lambda: rows.extend(bodies(out.drain())) or len(rows) >= 2)
    assert sorted(rows) == ['{"n":0}', '{"n":1}']


def test_every_node_knows_of_refusals_on_any(users):
    queue = Queue(users[0].sqs, "capped")
    # Groups are spread over the shards.
    for group in range(40):
        with contextlib.suppress(ClientError):
            queue.send("x", MessageGroupId=str(group))
    for user in users:
        problems = user.call("/status", root="/admin")["problems"]
        nodes = sorted(it["node"] for it in problems if it["kind"] == "refusing")
        assert nodes == sorted(f"127.0.0.1:{it.server.port}" for it in users)


def test_every_node_knows_of_posts_that_fail_on_any(users):
    endpoint = f"http://127.0.0.1:{free_port()}/"
    for number in range(4):
        subscribe(users[0].sns, users[0].sns.create_topic(Name=f"h{number}")["TopicArn"], "http", endpoint)

    def failing(user):
        problems = user.call("/status", root="/admin")["problems"]
        return sum(it["kind"] == "subscriber_failing" for it in problems)

    eventually(lambda: all(failing(it) == 4 for it in users))
    posting = [len(series(it, "subscription_posts_total")) for it in users]
    assert sum(posting) == 4 and max(posting) <= 2
