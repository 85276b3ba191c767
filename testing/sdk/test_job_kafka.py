"""Kafka as a job's input: each record once, at its own time."""

import contextlib
import gzip
import json
import os
import random
import subprocess
import sys
import time
import uuid
import zlib
from collections import Counter
from datetime import UTC, datetime

import pytest
from harness import BINARY, ROOT
from kafka_broker import NEWER_APIS, Broker, crc32c, pack, sized
from kafka_peers import PARTITIONS, PEERS, KafkaUser, Topic

MINUTE = 60_000
YESTERDAY = (int(time.time()) // 3600 - 24) * 3_600_000
MINUTES = """SELECT System.Timestamp() AS until, COUNT(*) AS count, SUM(n) AS sum FROM rides {}
             GROUP BY TumblingWindow(minute, 1)"""
BY_TIME = "TIMESTAMP BY DATEADD(millisecond, at, '1970-01-01T00:00:00Z')"
STRICT = "[time]\nlate = '1s'\nout_of_order = '0s'\non_late = 'drop'"


def iso(millis):
    return f"{datetime.fromtimestamp(millis // 1000, UTC):%Y-%m-%dT%H:%M:%S}.{millis % 1000:03}0000Z"


def minutes(events):
    """What MINUTES gives."""
    counts, sums = Counter(), Counter()
    for event in events:
        until = -(-event["at"] // MINUTE) * MINUTE
        counts[until] += 1
        sums[until] += event["n"]
    return [{"until": iso(it), "count": counts[it], "sum": sums[it]} for it in sorted(counts)]


def numbered(numbers):
    return [{"n": n} for n in numbers]


@pytest.fixture
def topic(request):
    with contextlib.closing(PEERS[getattr(request, "param", "own")]()) as broker:
        yield Topic(broker)


@pytest.fixture
def user(server, topic):
    return KafkaUser(server, topic.url)


@pytest.mark.parametrize("topic", PEERS, indirect=True)
def test_each_record_is_read_once_through_kills_in_every_compression(user, topic):
    chance, sent = random.Random(1), 0
    user.run("j", "SELECT n FROM rides WHERE n % 50 = 0", settings="keep = '0s'")
    for codec in "none", "gzip", "snappy", "lz4", "zstd":
        producer = topic.new_producer(compression_type=codec)
        for partition in range(PARTITIONS):
            topic.send(partition, [{"n": sent + n, "pad": "x" * 50} for n in range(250)], producer)
            sent += 250
        time.sleep(chance.choice([0, 0.1, 0.3, 0.6, 1.2]))
        user.server.crash_and_restart()
    assert user.numbers("j", 100) == list(range(0, sent, 50))
    assert user.wait("j", lambda it: it["counts"]["events"] >= sent)["counts"]["events"] == sent
    assert user.caught_up("j")["counts"]["dropped"] == 0


@pytest.mark.parametrize("topic", PEERS, indirect=True)
def test_a_backlog_keeps_its_own_times_whichever_partition_is_ahead(user, topic):
    chance = random.Random(2)
    events = [{"n": n, "at": YESTERDAY + chance.randrange(10 * MINUTE)} for n in range(3000)]
    # One partition has most of them, and one has none.
    for partition, part in enumerate([events[:2500], events[2500:2990], events[2990:]]):
        topic.send(partition, sorted(part, key=lambda it: it["at"]))
    user.run("arrival", MINUTES.format(""))
    user.run("stated", MINUTES.format(BY_TIME), more=STRICT)
    for name in "arrival", "stated":
        assert user.rows(name, 10) == minutes(events)
        counts = user.caught_up(name)["counts"]
        assert (counts["events"], counts["late"], counts["out_of_order"]) == (3000, 0, 0)


def test_kills_and_cut_connections_change_no_window(make_server, topic):
    """The backlog is larger than the log may be, so it comes in many commits and is trimmed as it is read."""
    chance, count = random.Random(3), 3000
    events = [{"n": n, "at": YESTERDAY + n * 400 + 1, "pad": "x" * 4000} for n in range(count)]
    for partition in range(PARTITIONS):
        topic.send(partition, events[partition::PARTITIONS])
    user = KafkaUser(make_server("--max-log-size", "8MiB").start(), topic.url)
    user.define("j", MINUTES.format(BY_TIME), more=STRICT)
    assert user.wait("j", lambda it: it["backlog"] == count)["state"] == "stopped"
    user.start("j")
    for step, read in enumerate(sorted(chance.sample(range(count), 6))):
        user.wait("j", lambda it, read=read: it["counts"]["events"] >= read)
        user.server.crash_and_restart() if step % 2 else topic.broker.cut()
    assert user.rows("j", 20) == minutes(events)
    assert user.caught_up("j")["counts"]["events"] == count


def test_no_window_closes_while_the_brokers_cannot_be_asked(user, topic):
    first = int(time.time() * 1000)
    user.run("j", "SELECT COUNT(*) AS n FROM rides GROUP BY SessionWindow(second, 4, 60)")
    topic.send(0, [{"at": first}])
    user.wait("j", lambda it: it["counts"]["events"] == 1)
    # Written behind the back of the job, which finds the broker down.
    with topic.broker.changed:
        topic.broker.is_down = True
        batch = topic.broker.topics["rides"][0].batches[0][2]
        topic.broker.topics["rides"][1].append(batch)
    assert "input rides" in user.waiting("j")["message"]
    topic.broker.is_down = False
    assert sum(user.numbers("j", 1)) == 2
    assert user.call("/j")["state"] == "running"


def test_partition_offset_key_and_headers_are_metadata(user, topic):
    names = [
        "PartitionId",
        "EventHub.Offset",
        "SequenceNumber",
        "PartitionKey",
        "User.city",
        "User.raw",
        "EventId",
    ]
    columns = ", ".join(f"GetMetadataPropertyValue(rides, '{it}') AS m{at}" for at, it in enumerate(names))
    query = f"""WITH step AS (SELECT *, {columns} FROM rides)
        SELECT n, PartitionId AS p, EventEnqueuedUtcTime AS t, m0, m1, m2, m3, m4, m5, m6 FROM step"""
    headers = [("city", "Zürich"), ("raw", b"\xff"), ("none", None)]
    topic.send(2, [{"n": 1, "at": YESTERDAY + 5}], key="k", headers=headers)
    topic.send(2, [b'[{"n": 2}, {"n": 3}]'], timestamp=YESTERDAY + 1)
    user.run("one", query)
    user.run("two", query)
    rows = user.rows("one", 3)
    assert rows == user.rows("two", 3) and len({it.pop("m6") for it in rows}) == 3
    assert [list(it.values()) for it in rows] == [
        [1, 2, iso(YESTERDAY + 5), 2, "0", 0, "k", "Zürich", "/w=="],
        [2, 2, iso(YESTERDAY + 1), 2, "1", 1, None, None, None],
        [3, 2, iso(YESTERDAY + 1), 2, "1", 1, None, None, None],
    ]
    trial = user.call("/sql", {"job": "one", "query": "SELECT n, PartitionId FROM rides"}, "/admin")
    assert trial["outputs"][0]["rows"] == [{"n": n, "PartitionId": 2} for n in (1, 2, 3)]


def test_a_record_that_holds_no_event_is_a_dead_letter(user, topic):
    producer = topic.new_producer(message_max_bytes=4 << 20)
    topic.send(
        0, [None, b"\xff\xfe", b"oops", json.dumps({"n": "x" * (3 << 20)}).encode(), {"n": 1}], producer
    )
    user.run("j")
    assert user.numbers("j", 1) == [1]
    letters = sorted(user.dead_letters("j"))
    assert [(kind, body[:8]) for kind, body in letters] == [
        ("malformed", it) for it in ["//4=", "null", "oops", '{"n": "x']
    ]


def test_aborted_and_open_transactions_are_not_read(user, topic):
    producer = topic.new_producer(transactional_id="t")
    producer.init_transactions(60)
    user.run("j")
    for first, end in (0, producer.abort_transaction), (10, producer.commit_transaction), (20, None):
        producer.begin_transaction()
        for partition in 0, 1:
            topic.send(partition, numbered([first + partition]), producer)
        end and end(60)
    topic.send(2, numbered([30]))
    assert user.numbers("j", 3) == [10, 11, 30]
    producer.abort_transaction(60)
    topic.send(2, numbered([31]))
    assert user.numbers("j", 4) == [10, 11, 30, 31]
    # Retention then takes only markers that the job has passed, which loses nothing.
    user.caught_up("j")
    user.server.stop()
    topic.broker.delete_records("rides")
    topic.send(0, numbered([40]))
    user.server.start()
    assert user.numbers("j", 5) == [10, 11, 30, 31, 40]


def test_it_starts_at_the_beginning_the_end_or_a_time_and_finds_new_partitions(user, topic):
    for n in 0, 1:
        topic.send(0, [{"n": n, "at": YESTERDAY + n * MINUTE}])
    starts = {"earliest": "earliest", "latest": "latest", "time": iso(YESTERDAY + 1)}
    for name, start in starts.items():
        user.run(name, settings=f"start = '{start}'")
    topic.send(1, numbered([2]))
    assert user.numbers("latest", 1) == [2]
    topic.broker.create("rides", PARTITIONS + 1)
    topic.send(PARTITIONS, numbered([3]), topic.new_producer())
    for name, expected in zip(starts, [[0, 1, 2, 3], [2, 3], [1, 2, 3]], strict=True):
        assert user.numbers(name, len(expected)) == expected


def test_records_lost_to_retention_fail_the_job_until_it_is_told_to_go_on(user, topic):
    topic.send(0, numbered([0]))
    user.run("j")
    assert user.numbers("j", 1) == [0]
    user.server.stop()
    topic.send(0, numbered([1, 2]))
    topic.broker.delete_records("rides")
    since = int(time.time() * 1000)
    topic.send(0, numbered([3]))
    user.server.start()
    for starts_again in True, False:
        error = user.wait("j", lambda it: it["state"] == "failed")["last_error"]["message"]
        assert "offsets 1 to 2 of partition 0" in error and "--from" in error
        starts_again and user.start("j")
    user.call("/j/start", {"from": iso(since)})
    assert user.numbers("j", 2) == [0, 3]


@pytest.mark.parametrize("topic", ["mock"], indirect=True)
def test_it_follows_leaders_that_move_also_when_the_broker_in_its_url_is_down(user, topic):
    user.run("j")
    for leader in 1, 2, 3:
        for partition in range(PARTITIONS):
            topic.broker.call("partition_set_leader", b"rides", partition, leader)
            topic.send(partition, numbered([(leader - 1) * PARTITIONS + partition]))
        assert user.numbers("j", leader * PARTITIONS) == list(range(leader * PARTITIONS))
        if leader == 2:
            topic.broker.call("broker_set_down", 1)
    assert user.caught_up("j")["counts"]["events"] == 3 * PARTITIONS


def test_a_leader_that_lacks_what_was_read_and_a_topic_that_is_made_again_fail_the_job(server):
    with contextlib.closing(Broker(apis=NEWER_APIS)) as broker:
        topic = Topic(broker, 1)
        user, [partition] = KafkaUser(server, topic.url), broker.topics["rides"]
        user.run("j")
        for n in 0, 1, 2:
            topic.send(0, numbered([n]))
            assert user.numbers("j", n + 1) == list(range(n + 1))
            partition.elect(partition.end)

        def failure():
            return user.wait("j", lambda it: it["state"] == "failed")["last_error"]["message"]

        # The new leader grows past the job's offset before the job looks.
        server.stop()
        partition.elect(2)
        since = int(time.time() * 1000)
        topic.send(0, numbered([3, 4]))
        server.start()
        assert "the new leader of partition 0 lacks the records from offset 2 on" in failure()
        user.call("/j/start", {"from": iso(since)})
        assert user.numbers("j", 5) == [0, 1, 2, 3, 4]
        broker.topic_id = uuid.uuid4()
        assert "deleted and made again" in failure()


def test_old_formats_javas_snappy_compacted_batches_and_the_brokers_own_times_are_read(user, topic):
    def message(offset, magic, value, attributes=0, at=YESTERDAY):
        rest = pack("bb", magic, attributes) + pack("q", at) * magic + pack("i", -1) + sized(value)
        return pack("q", offset) + sized(pack("I", zlib.crc32(rest)) + rest)

    def batch(offset, last_delta, attributes, count, records):
        rest = (
            pack("hiqqqhii", attributes, last_delta, YESTERDAY + 5, YESTERDAY + 9, -1, -1, -1, count)
            + records
        )
        return pack("q", offset) + sized(pack("ibI", 0, 2, crc32c(rest)) + rest)

    def event(n):
        return json.dumps({"n": n}).encode()

    def record(delta, n):
        return bytes([28, 0, 0, 2 * delta, 1, 16]) + event(n) + b"\0"

    blocks = (sized(bytes([len(it), len(it) - 1 << 2]) + it) for it in (record(0, 4), record(2, 6)))
    inner = message(0, 1, event(2), at=YESTERDAY + 2) + message(1, 1, event(3), at=YESTERDAY + 3)
    batches = {
        1: message(0, 1, event(0)),
        2: message(1, 0, event(1)),
        4: message(3, 1, gzip.compress(inner), attributes=1),
        7: batch(4, 2, 2, 2, b"\x82SNAPPY\0" + pack("ii", 1, 1) + b"".join(blocks)),
        # Compaction has taken its first and last records, and all of the next. Its time is the broker's.
        10: batch(7, 2, 8, 1, record(1, 8)),
        12: batch(10, 1, 0, 0, b""),
    }
    partition = topic.broker.topics["rides"][0]
    partition.batches, partition.end = [(end, 0, data) for end, data in batches.items()], 12
    offset = "GetMetadataPropertyValue(rides, 'SequenceNumber')"
    user.run("j", f"SELECT n, {offset} AS o, System.Timestamp() AS t FROM rides")
    times = {0: 0, 1: 0, 2: 2, 3: 3, 4: 5, 6: 5, 8: 9}
    assert user.rows("j", 7) == [{"n": n, "o": n, "t": iso(YESTERDAY + at)} for n, at in times.items()]
    user.caught_up("j")
    damaged = batch(12, 0, 0, 1, record(0, 9)).replace(b'"n"', b'"m"')
    with topic.broker.changed:
        partition.batches, partition.end = [*partition.batches, (13, 0, damaged)], 13
    assert user.waiting("j")["message"].endswith("partition 0 at or after offset 12: its checksum is wrong")


def test_an_edit_and_a_replay_read_the_log_again_and_not_kafka(user, topic):
    events = [{"n": n, "at": YESTERDAY + n * 100 + 1} for n in range(3000)]
    topic.send(0, events)
    user.run("j", MINUTES.format(""))
    assert user.rows("j", 5) == minutes(events)
    topic.broker.delete_records("rides")
    user.taken.clear()
    user.call("/j/start", {"from": iso(YESTERDAY + 3 * MINUTE)})
    assert user.rows("j", 3) == minutes(events)[2:]
    user.taken.clear()
    user.define("j", "SELECT n FROM rides")
    topic.send(1, numbered([-1]))
    assert user.numbers("j", 1) == [-1]
    # The start from a time counted the last 1,800 events again.
    assert user.caught_up("j")["counts"] | {"events": 3001 + 1800, "dropped": 0} == user.call("/j")["counts"]


def test_kafka_joins_with_a_topic_also_while_it_is_silent(user, topic):
    query = """SELECT e.n, r.n AS ride FROM events e LEFT JOIN rides r
               ON e.n = r.n AND DATEDIFF(second, r, e) BETWEEN 0 AND 60"""
    user.run("j", query, more="[inputs.events]\ntopic = 'events'")
    topic.send(3, numbered([1]))
    user.publish({"n": 1}, {"n": 2})
    assert user.rows("j", 2) == [{"n": 1, "ride": 1}, {"n": 2, "ride": None}]


def test_a_missing_topic_is_waited_for(server):
    with contextlib.closing(Broker()) as broker:
        user = KafkaUser(server, f"kafka://127.0.0.1:{broker.port}")
        user.run("j")
        assert user.waiting("j")["message"] == "input rides: the topic does not exist"
        assert user.call("/j")["watermark"] is None
        Topic(broker).send(0, numbered([1]))
        assert user.numbers("j", 1) == [1]


def test_the_example_keeps_each_rides_order(server, topic):
    environment = {"FANWISE_ENDPOINT": server.endpoint, "PATH": f"{BINARY.parent}:{os.environ['PATH']}"}
    server.kill()
    server.environment = {"KAFKA_URL": topic.url}
    server.start()
    command = [sys.executable, ROOT / "examples/kafka-to-sqs/rides.py", f"127.0.0.1:{topic.broker.port}"]
    printed = subprocess.check_output(command, env=os.environ | environment, text=True, timeout=120)
    steps = "requested accepted started finished"
    assert printed.splitlines()[-3:] == [f"ride-{n}: {steps}" for n in range(3)]
