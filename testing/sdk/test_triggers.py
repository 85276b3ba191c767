"""Triggers, with handlers that are written as for Lambda."""

import contextlib
import itertools
import json
import random
import threading
import time
import urllib.request
from collections import Counter, defaultdict

import pytest
from aws_helpers import Queue, bodies, subscribe, wait_for
from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    SqsFifoPartialProcessor,
    process_partial_response,
)
from databases import Postgres
from handlers import serving, trigger_file
from keyed import key_entry

GROUPS = "abcdefgh"


@pytest.fixture
def triggered(make_server, tmp_path):
    """Starts a server whose trigger calls `handler`, and gives it with the trigger's queue."""
    with contextlib.ExitStack() as stack:

        def start(handler, queue="orders", **settings):
            url = stack.enter_context(serving(handler))
            (tmp_path / "fanwise.toml").write_text(trigger_file(f"{url}/s3cret", queue, **settings))
            server = make_server("--config", tmp_path / "fanwise.toml").start()
            return server, Queue(server.client("sqs"), queue)

        yield start


def fetch(server, path):
    with urllib.request.urlopen(server.endpoint + path, timeout=60) as answer:
        return answer.read().decode()


def depth(server, queue):
    figures = json.loads(fetch(server, f"/admin/queues/{queue}"))["depth"]
    return figures["visible"] + figures["in_flight"]


def send_to_groups(queue, numbers):
    for number in numbers:
        entries = [
            {
                "Id": it,
                "MessageBody": str(number),
                "MessageGroupId": it,
                "MessageDeduplicationId": f"{it}{number}",
            }
            for it in GROUPS
        ]
        assert len(queue.sqs.send_message_batch(QueueUrl=queue.url, Entries=entries)["Successful"]) == len(
            GROUPS
        )


class OrderedHandler:
    """A Powertools FIFO handler that fails some messages once, and notes what it takes in each group."""

    def __init__(self, count):
        self.count, self.taken, self.lock = count, defaultdict(list), threading.Lock()
        self.failing = set(random.Random(1).sample(list(itertools.product(GROUPS, range(count))), count // 3))
        self.open_groups, self.overlaps, self.most_open = [], [], 0

    def __call__(self, event, context):
        groups = {it["attributes"]["MessageGroupId"] for it in event["Records"]}
        with self.lock:
            self.overlaps += [it & groups for it in self.open_groups if it & groups]
            self.open_groups.append(groups)
            self.most_open = max(self.most_open, len(self.open_groups))
        try:
            time.sleep(0.05)
            processor = SqsFifoPartialProcessor(skip_group_on_error=True)
            return process_partial_response(event, self.take, processor, context)
        finally:
            with self.lock:
                self.open_groups.remove(groups)

    def take(self, record):
        group, number = record.attributes.message_group_id, int(record.body)
        if (group, number) in self.failing:
            self.failing.remove((group, number))
            raise ValueError
        self.taken[group].append(number)

    def total(self):
        return sum(len(set(it)) for it in list(self.taken.values()))

    def check(self):
        """A crash may repeat a run of messages, but the group then goes on in order, and skips none."""
        assert (self.failing, self.overlaps) == (set(), [])
        for group in GROUPS:
            numbers = self.taken[group]
            assert (numbers[0], numbers[-1]) == (0, self.count - 1)
            assert all(later <= earlier + 1 for earlier, later in itertools.pairwise(numbers)), numbers


def test_a_powertools_handler_runs_unchanged_and_its_failures_become_dead_letters(triggered):
    seen, records = Counter(), {}

    def ship(record):
        seen[record.body] += 1
        records[record.body] = record
        if record.body == "poison":
            raise ValueError

    def handler(event, context):
        return process_partial_response(event, ship, BatchProcessor(EventType.SQS), context)

    server, queue = triggered(handler, receives=2)
    attributes = {
        "price": {"DataType": "Number", "StringValue": "12.5"},
        "seal": {"DataType": "Binary", "BinaryValue": b"\x00\x01\xff"},
    }
    entries = [{"Id": it, "MessageBody": it, "MessageAttributes": attributes} for it in ("a", "poison", "b")]
    sent = queue.sqs.send_message_batch(QueueUrl=queue.url, Entries=entries)["Successful"][0]
    assert bodies(wait_for(Queue(queue.sqs, "dead").drain)) == ["poison"]
    assert (seen, depth(server, "orders")) == ({"a": 1, "b": 1, "poison": 2}, 0)
    first = records["a"]
    assert (first.message_id, first.md5_of_body) == (sent["MessageId"], sent["MD5OfMessageBody"])
    assert (first.event_source, first.event_source_arn, first.aws_region) == (
        "aws:sqs",
        queue.arn,
        "us-east-1",
    )
    assert first.attributes.approximate_receive_count == "1"
    assert first.message_attributes["price"].string_value == "12.5"
    assert first.message_attributes["seal"].binary_value == "AAH/"

    sns = server.client("sns")
    topic = sns.create_topic(Name="news")["TopicArn"]
    subscribe(sns, topic, "sqs", queue.arn)
    sns.publish(TopicArn=topic, Message="from a topic")
    wait_for(lambda: len(records) == 4)
    assert list(records.values())[-1].decoded_nested_sns_event.message == "from a topic"


def test_under_kills_and_failing_items_nothing_is_lost_and_groups_stay_in_order(triggered):
    handler = OrderedHandler(30)
    server, queue = triggered(handler, "orders.fifo", more="batch_size = 4\nconcurrency = 4")
    for numbers in (range(15), range(15, 30)):
        send_to_groups(queue, numbers)
        wait_for(lambda: handler.open_groups or not depth(server, "orders.fifo"))
        server.kill()
        wait_for(lambda: not handler.open_groups)
        server.start()
    wait_for(lambda: not depth(server, "orders.fifo"), 120)
    handler.check()
    assert 2 <= handler.most_open <= 4
    assert depth(server, "dead.fifo") == 0


def test_messages_behind_a_failed_one_come_again_whatever_the_handler_said(triggered):
    calls = []

    def handler(event, _):
        calls.append([it["body"] for it in event["Records"]])
        failed = event["Records"][1:2] if len(calls) == 1 else []
        return {"batchItemFailures": [{"itemIdentifier": it["messageId"]} for it in failed]}

    server, queue = triggered(handler, "orders.fifo")
    entries = [
        {"Id": it, "MessageBody": it, "MessageGroupId": "g", "MessageDeduplicationId": it} for it in "123"
    ]
    queue.sqs.send_message_batch(QueueUrl=queue.url, Entries=entries)
    wait_for(lambda: not depth(server, "orders.fifo"))
    assert calls == [["1", "2", "3"], ["2", "3"]]


def test_a_long_call_keeps_its_messages_hidden_and_a_clean_stop_waits_for_it(triggered):
    calls, may_end = [], threading.Event()
    server, queue = triggered(lambda event, _: calls.append(event) or may_end.wait() and None)
    queue.send("slow")
    wait_for(lambda: calls)
    assert queue.receive(WaitTimeSeconds=6) == []
    threading.Timer(0.5, may_end.set).start()
    assert server.stop() == 0
    assert (depth(server.start(), "orders"), len(calls)) == (0, 1)


def test_a_failing_handler_is_called_less_often_and_why_says_so(triggered, fanwise):
    times, status = [], [503]
    server, queue = triggered(
        lambda *_: times.append(time.monotonic()) or status[0], more="batch_size = 1\nconcurrency = 1"
    )
    send_to = [{"Id": str(it), "MessageBody": "m"} for it in range(10)]
    queue.sqs.send_message_batch(QueueUrl=queue.url, Entries=send_to)
    wait_for(lambda: len(times) >= 5)
    assert times[4] - times[3] >= 1
    why = fanwise("why", "orders", "--endpoint", server.endpoint).stdout
    assert "The trigger ship is backing off" in why and "the handler answered 503" in why
    assert f'fanwise_trigger_backing_off{{trigger="ship",queue_id="{queue.arn}"}} 1' in fetch(
        server, "/metrics"
    )
    status[0] = 200
    wait_for(lambda: not depth(server, "orders"))
    overview = fetch(server, "/admin/overview")
    [trigger] = json.loads(overview)["triggers"]
    assert (trigger["backing_off"], trigger["counters"]["handled_messages"]) == (False, 10)
    assert "s3cret" not in why + overview + server.log.read_text()


def test_a_back_off_holds_idle_workers_too(triggered):
    times = []
    server, queue = triggered(lambda *_: times.append(time.monotonic()) or 503, more="batch_size = 1")
    queue.send("first")
    wait_for(lambda: "is backing off" in fetch(server, "/admin/queues/orders/why"))
    before = len(times)
    entries = [{"Id": str(it), "MessageBody": "m"} for it in range(6)]
    queue.sqs.send_message_batch(QueueUrl=queue.url, Entries=entries)
    wait_for(lambda: len(times) >= before + 3)
    assert times[before + 1] - times[before] >= 0.5 and times[before + 2] - times[before + 1] >= 1


@pytest.mark.parametrize(("asked", "call_seconds"), [(3, 0), (7, 2), (5, 2)])
def test_a_failed_message_comes_back_when_its_handler_asked(triggered, asked, call_seconds):
    times = []

    def handler(event, _):
        [record] = event["Records"]
        times.append(time.monotonic())
        if len(times) > 1:
            return None
        queue.sqs.change_message_visibility(
            QueueUrl=queue.url, ReceiptHandle=record["receiptHandle"], VisibilityTimeout=asked
        )
        time.sleep(call_seconds)
        return {"batchItemFailures": [{"itemIdentifier": record["messageId"]}]}

    _, queue = triggered(handler)
    queue.send("m")
    wait_for(lambda: len(times) == 2)
    assert times[1] - times[0] >= asked - 0.05


def test_an_idle_trigger_uses_a_new_visibility_timeout(triggered):
    times = []

    def handler(event, _):
        times.append(time.monotonic())
        return 500 if event["Records"][0]["body"] == "bad" else None

    server, queue = triggered(handler, more="concurrency = 1")
    queue.sqs.set_queue_attributes(QueueUrl=queue.url, Attributes={"VisibilityTimeout": "300"})
    queue.send("good")
    wait_for(lambda: times and not depth(server, "orders"))
    queue.sqs.set_queue_attributes(QueueUrl=queue.url, Attributes={"VisibilityTimeout": "1"})
    queue.send("bad")
    wait_for(lambda: len(times) >= 3)
    assert 1 <= times[2] - times[1] < 4.5


def test_a_call_times_out_and_a_queue_that_is_made_again_is_consumed_again(triggered):
    seen = []

    def handler(event, _):
        seen.extend(it["body"] for it in event["Records"])
        time.sleep(3 if len(seen) == 1 else 0)

    server, queue = triggered(handler, more='timeout = "1s"')
    queue.send("first")
    wait_for(lambda: not depth(server, "orders"))
    assert "no answer within 1s" in fetch(server, "/admin/queues/orders/why")
    queue.sqs.delete_queue(QueueUrl=queue.url)
    Queue(queue.sqs, "orders").send("second")
    wait_for(lambda: "second" in seen)
    assert seen[:2] == ["first", "first"]


@pytest.mark.parametrize(
    ("setting", "refusal"),
    [
        ('queue = "none"\nurl = "http://127.0.0.1/"', ":3: the queue none does not exist"),
        ('queue = "q"\nurl = "ftp://127.0.0.1/s3cret"', ":4: url: expected a URL that starts with http://"),
        ('queue = "q"\nurl = "http://127.0.0.1/"\nconcurrency = 0', ":5: concurrency must be from 1 to 256"),
        ('queue = "q"\nurl = "http://127.0.0.1/"\ntimeout = "soon"', ':5: timeout: "soon" is not a duration'),
        ('queue = "q"\nurl = "http://127.0.0.1/"\ntimeout = 30', 'with a unit, such as "30s"'),
        ('queue = "q"\nurl = "http://127.0.0.1/s3cret"\n' + key_entry("admin"), "--push-hosts does not list"),
    ],
)
def test_a_mistake_is_refused_with_its_line(fanwise, tmp_path, setting, refusal):
    (tmp_path / "fanwise.toml").write_text(f"[queues.q]\n[triggers.t]\n{setting}")
    run = fanwise("serve", "--memory", "--listen", "127.0.0.1:0", "--config", tmp_path / "fanwise.toml")
    assert run.returncode == 1 and refusal in run.stderr and "s3cret" not in run.stderr


def test_a_cluster_runs_a_trigger_once_and_goes_on_when_its_node_dies(make_server, tmp_path):
    handler = OrderedHandler(20)
    with contextlib.closing(Postgres()) as postgres, serving(handler) as url:
        file = tmp_path / "fanwise.toml"
        file.write_text(trigger_file(url, "orders.fifo", more="batch_size = 2\nconcurrency = 3"))
        nodes = [make_server("--store", postgres.url(), "--config", file).start() for _ in range(2)]
        wait_for(lambda: all("is applied" in it.log.read_text() for it in nodes), 60)
        send_to_groups(Queue(nodes[1].client("sqs"), "orders.fifo"), range(20))
        wait_for(lambda: handler.total() > 20, 60)
        [owner] = [it for it in nodes if "fanwise_trigger_calls_total{" in fetch(it, "/metrics")]
        [other] = [it for it in nodes if it is not owner]
        assert "The trigger ship posts" in fetch(other, "/admin/queues/orders.fifo/why")
        owner.kill()
        wait_for(lambda: handler.total() == 20 * len(GROUPS), 120)
        wait_for(lambda: not depth(other, "orders.fifo"), 60)
        other.kill()
    handler.check()
    assert handler.most_open <= 3
