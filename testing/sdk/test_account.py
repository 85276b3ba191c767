"""Loads that outgrow a small machine are refused or wait, their neighbours go on, and quotas hold."""

import contextlib
import http.client
import json
import re
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from handlers import serving
from job_user import eventually
from keyed import KeyedServer, code_of, key_entry
from oci.exceptions import ServiceError
from oci_user import OciUser

ARN = "arn:aws:sqs:us-east-1:000000000000:"
REFUSED = "ServiceUnavailable"

needs_prlimit = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has prlimit")


def capped(server, mebibytes, files=1024):
    server.wrapper = ["prlimit", f"--data={mebibytes << 20}", f"--nofile={files}"]
    server.environment = {"TOKIO_WORKER_THREADS": "2"}
    return server.start()


def send(sqs, queue, body="x"):
    return code_of(sqs.send_message, QueueUrl=queue, MessageBody=body)


def depth(sqs, queue):
    attributes = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["All"])["Attributes"]
    return int(attributes["ApproximateNumberOfMessages"])


def fill(sns, topic, **fifo):
    """Publishes batches of ten until one is refused, and gives how many messages were accepted."""
    for first in range(0, 100_000, 10):
        entries = [{"Id": str(it), "Message": str(it), **fifo} for it in range(first, first + 10)]
        if code := code_of(sns.publish_batch, TopicArn=topic, PublishBatchRequestEntries=entries):
            assert code == REFUSED
            return first
    raise AssertionError("nothing was refused")


def index_bytes(server):
    with urllib.request.urlopen(f"{server.endpoint}/metrics", timeout=60) as page:
        return float(re.search(r"^fanwise_index_bytes (\S+)", page.read().decode(), re.M)[1])


def test_all_that_was_admitted_can_be_redriven_and_loaded_again_in_the_same_memory(make_server):
    server = make_server("--max-index-memory", "2MiB").start()
    sns, sqs, names = server.client("sns"), server.client("sqs"), [f"q{it}" for it in range(10)]
    topic = sns.create_topic(Name="events")["TopicArn"]
    for name in names:
        sqs.create_queue(QueueName=f"dead-{name}")
        policy = json.dumps({"deadLetterTargetArn": f"{ARN}dead-{name}", "maxReceiveCount": 3})
        sqs.create_queue(QueueName=name, Attributes={"RedrivePolicy": policy})
        sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=f"{ARN}dead-{name}")
    admitted, memory = fill(sns, topic), index_bytes(server)
    assert admitted > 500
    for name in names:
        sqs.start_message_move_task(SourceArn=f"{ARN}dead-{name}", DestinationArn=ARN + name)
    eventually(lambda: all(depth(sqs, it) == admitted for it in names))
    assert index_bytes(server) == memory
    server.crash_and_restart()
    assert index_bytes(server) == memory
    assert {depth(server.client("sqs"), it) for it in names} == {admitted}


@needs_prlimit
def test_an_idle_server_leaves_most_of_a_low_data_limit_unreserved(make_server):
    status = Path(f"/proc/{capped(make_server(), 256).process.pid}/status").read_text()
    assert int(re.search(r"VmData:\s*(\d+) kB", status)[1]) < 120 << 10


@needs_prlimit
def test_large_receives_at_once_wait_or_are_refused(make_server):
    server = capped(make_server(), 160)
    sqs = server.client("sqs")
    sqs.create_queue(QueueName="scans")
    assert send(sqs, "scans", "x" * 1_000_000) is None
    request = json.dumps({"QueueUrl": "scans", "VisibilityTimeout": 0})
    readers = threading.Barrier(150)

    def receive_and_read_late(_):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as link:
            link.request("POST", "/", request, {"X-Amz-Target": "AmazonSQS.ReceiveMessage"})
            answer = link.getresponse()
            readers.wait(60)
            return answer.status, len(answer.read()) > 1_000_000

    with ThreadPoolExecutor(readers.parties) as pool:
        answers = set(pool.map(receive_and_read_late, range(readers.parties)))
    assert (200, True) in answers
    assert {status for status, _ in answers} <= {200, 503}
    assert send(sqs, "scans") is None


@needs_prlimit
@pytest.mark.parametrize(("size", "most_open"), [(10, 31), (250_000, 8)])
def test_slow_subscribers_get_only_a_share_of_the_memory_and_files(make_server, size, most_open):
    server = capped(make_server(), 160, files=256)
    sns, sqs = server.client("sns"), server.client("sqs")
    topic, tokens, posts, may_answer = sns.create_topic(Name="t")["TopicArn"], set(), [], threading.Event()

    def subscriber(event, _):
        if "Token" in event:
            tokens.add(event["Token"])
        else:
            posts.append(event["MessageId"])
            may_answer.wait(60)

    with serving(subscriber) as url:
        for number in range(10):
            sns.subscribe(TopicArn=topic, Protocol="http", Endpoint=f"{url}/{number}")
        eventually(lambda: len(tokens) == 10)
        for token in list(tokens):
            sns.confirm_subscription(TopicArn=topic, Token=token)
        for _ in range(5):
            sns.publish(TopicArn=topic, Message="x" * size)
        eventually(lambda: len(posts) >= 4)
        began = time.monotonic()
        assert send(sqs, sqs.create_queue(QueueName="unrelated")["QueueUrl"]) is None
        time.sleep(0.5)
        # A post that times out makes room for another.
        assert len(posts) <= most_open or time.monotonic() > began + 5
        may_answer.set()
        eventually(lambda: len(posts) >= 50)


def test_a_full_topic_shuts_out_no_queue_and_frees_its_share_when_deleted(make_server):
    server = make_server("--max-index-memory", "64KiB").start()
    sns, sqs = server.client("sns"), server.client("sqs")
    fifo = {"FifoTopic": "true", "ContentBasedDeduplication": "true"}
    noisy, following = (sns.create_topic(Name=it, Attributes=fifo)["TopicArn"] for it in ("a.fifo", "b.fifo"))
    quiet = sqs.create_queue(QueueName="quiet")["QueueUrl"]
    first = fill(sns, noisy, MessageGroupId="g")
    assert send(sqs, quiet) is None
    sqs.purge_queue(QueueUrl=quiet)
    sns.delete_topic(TopicArn=noisy)
    assert fill(sns, following, MessageGroupId="g") == first > 1000


def test_a_queues_quota_refuses_it_by_name_until_it_drains(make_server, tmp_path):
    (tmp_path / "fanwise.toml").write_text(
        '[queues.few]\nquota = { messages = 3 }\n[queues.small]\nquota = { bytes = "1KiB" }\n'
        "[oci_queues.oci]\nquota = { messages = 1 }"
    )
    server = make_server("--memory", "--config", tmp_path / "fanwise.toml").start()
    sqs = server.client("sqs")
    assert [send(sqs, "few") for _ in range(4)] == [None, None, None, REFUSED]
    assert [send(sqs, "small", "x" * it) for it in (1000, 25, 24)] == [None, REFUSED, None]
    with pytest.raises(Exception, match="the queue few would exceed its quota of 3 messages"):
        sqs.send_message(QueueUrl="few", MessageBody="x")
    handle = sqs.receive_message(QueueUrl="few")["Messages"][0]["ReceiptHandle"]
    assert send(sqs, "few") == REFUSED
    sqs.delete_message(QueueUrl="few", ReceiptHandle=handle)
    assert send(sqs, "few") is None
    user = OciUser(server.endpoint)
    queue = user.admin.list_queues().data.items[0].id
    user.client.put_messages(queue, {"messages": [{"content": "x"}]})
    with pytest.raises(ServiceError, match="quota of 1 messages"):
        user.client.put_messages(queue, {"messages": [{"content": "x"}]})


@pytest.mark.parametrize(
    ("quota", "mistake"),
    [
        ("5", "expected a table with any of messages, bytes"),
        ("{ message = 5 }", "unknown limit message"),
        ("{ messages = 0 }", "messages must be a whole number, above zero"),
        ('{ bytes = "much" }', 'bytes must be a size such as "2GiB"'),
    ],
)
def test_a_wrong_quota_is_refused_with_its_line(fanwise, tmp_path, quota, mistake):
    (tmp_path / "f.toml").write_text(f"[queues.q]\nquota = {quota}")
    done = fanwise("serve", "--memory", "--listen", "127.0.0.1:0", "--config", tmp_path / "f.toml")
    assert (done.returncode, f"f.toml:2: quota: {mistake}" in done.stderr) == (1, True), done.stderr


def test_a_keys_quota_refuses_that_key_only(tmp_path):
    quotas = {"rate": "requests_per_second = 1", "links": "connections = 2", "size": "bytes = 100"}
    keys = key_entry("admin") + "".join(
        key_entry(id, more=f"quota = {{ {it} }}") for id, it in quotas.items()
    )
    with KeyedServer(tmp_path, keys) as server:
        admin, rate, size = (server.client("sqs", key=it) for it in ("admin", "rate", "size"))
        for name in "other", "sized":
            admin.create_queue(QueueName=name)
        began = time.monotonic()
        accepted = [send(rate, "other") for _ in range(20)].count(None)
        assert 1 <= accepted <= 1 + time.monotonic() - began

        links = [server.client("sqs", key="links") for _ in range(3)]
        assert [send(it, "other") for it in links] == [None, None, REFUSED]
        links[0].close()
        eventually(lambda: send(links[2], "other") is None)

        assert [send(size, "sized", "x" * 50) for _ in range(3)] == [None, None, REFUSED]
        assert server.fetch("/admin/queues/sized/messages", "POST", "size", body={"body": "x"})[0] == 503
        assert send(admin, "sized") is None
        admin.purge_queue(QueueUrl="sized")
        assert send(size, "sized") is None
