"""`fanwise export` and `fanwise import`."""

import json
import subprocess

import pytest
from aws_helpers import Queue, bodies, subscribe
from harness import BINARY
from oci_user import OciUser, message

ATTRIBUTES = {
    "price": {"DataType": "Number.eur", "StringValue": "12.5"},
    "seal": {"DataType": "Binary", "BinaryValue": b"\0\1\xff"},
}


@pytest.fixture
def run(deployment):
    """Gives the command's output, or with `fails` its error."""

    def run(*arguments, given=b"", fails=False):
        command = [BINARY, *arguments, "--endpoint", deployment.endpoint]
        done = subprocess.run(command, input=given, capture_output=True, timeout=120)
        assert (done.returncode != 0) == fails, done.stderr
        return done.stderr.decode() if fails else done.stdout

    return run


def lines(*records):
    return "".join(json.dumps(it) + "\n" for it in records).encode()


def records(exported):
    return [json.loads(line) for line in exported.splitlines()]


def test_a_copy_has_every_message_with_its_group_and_attributes(deployment, run):
    sqs = deployment.client("sqs")
    source, copy = (Queue(sqs, name) for name in ("source.fifo", "copy.fifo"))
    sent = [(f'line {n}\n"é"', f"group-{n % 3}") for n in range(12)]
    for number, (body, group) in enumerate(sent):
        source.send(
            body, MessageGroupId=group, MessageDeduplicationId=str(number), MessageAttributes=ATTRIBUTES
        )
    [held] = source.receive(MaxNumberOfMessages=1)

    exported = run("export", "source.fifo")
    assert records(exported)[0]["id"] == held["MessageId"]
    assert source.attribute("ApproximateNumberOfMessages") == "11"
    for _ in range(2):
        assert run("import", "copy.fifo", given=exported) == b"imported 12 messages\n"
        got = copy.drain()
        pairs = [(it["Body"], it["Attributes"]["MessageGroupId"]) for it in got]
        assert sorted(pairs, key=lambda it: it[1]) == sorted(sent, key=lambda it: it[1])
        assert [it["MessageAttributes"] for it in got] == [ATTRIBUTES] * 12


def test_many_pages_and_batches_keep_each_groups_order(deployment, run):
    Queue(deployment.client("sqs"), "many.fifo", DeduplicationScope="messageGroup")
    sent = [{"body": f"{n}{'x' * 900_000 * (n % 500 == 0)}", "group": f"g{n % 7}"} for n in range(2600)]
    imported = json.loads(run("import", "many.fifo", "--json", given=lines(*sent)))
    assert imported == {"imported": 2600, "duplicates": 0}
    got = [{"body": it["body"], "group": it["group"]} for it in records(run("export", "many.fifo"))]
    assert sorted(got, key=lambda it: it["group"]) == sorted(sent, key=lambda it: it["group"])


def test_an_archive_goes_to_another_topic_or_to_a_standard_queue(deployment, run):
    sns, sqs = deployment.client("sns"), deployment.client("sqs")
    archive = {"FifoTopic": "true", "ArchivePolicy": '{"MessageRetentionPeriod": 1}'}
    sns.create_topic(Name="kept.fifo", Attributes=archive)
    sent = [{"body": str(n), "group": "g", "subject": "price"} for n in range(1100)]
    run("import", "kept.fifo", given=lines(*sent))
    exported = run("export", "kept.fifo")
    assert [{name: it[name] for name in sent[0]} for it in records(exported)] == sent

    first, queue = exported.splitlines()[0], Queue(sqs, "plain")
    subscribe(sns, sns.create_topic(Name="relay")["TopicArn"], "sqs", queue.arn)
    run("import", "relay", given=first)
    assert json.loads(queue.drain()[0]["Body"])["Subject"] == "price"
    run("import", "plain", given=first)
    assert bodies(queue.drain()) == ["0"]
    assert "has no archive" in run("export", "relay", fails=True)


def test_an_oci_queue_keeps_its_channels_and_properties(deployment, run):
    user = OciUser(deployment.endpoint)
    source, copy = user.create_queue("bills"), user.create_queue("bills-copy")
    user.put(source, message("one", "north", team="a"), message("two"))
    run("import", copy, given=run("export", "bills"))
    # In a cluster, one get may read only one shard.
    got = {it.content: it.metadata for it in user.get(copy) + user.get(copy)}
    assert sorted(got) == ["one", "two"]
    assert (got["one"].channel_id, got["one"].custom_properties) == ("north", {"team": "a"})


@pytest.mark.parametrize(
    ("name", "wrong", "cause"),
    [
        ("refused", b'{"body": "no group"}', "MessageGroupId"),
        ("empty", b'{"body": "", "group": "g"}', "the body must not be empty"),
        ("garbled", b'{"body": ', "EOF while parsing"),
        ("misspelt", b'{"body": "x", "groop": "g"}', "unknown field `groop`"),
        ("binary", b"\xff\xfe\xfd", "UTF-8"),
    ],
    ids=range(5),
)
def test_a_wrong_line_is_named_and_exactly_those_before_it_are_imported(deployment, run, name, wrong, cause):
    queue, good = Queue(deployment.client("sqs"), f"{name}.fifo"), lines({"body": "good", "group": "g"})
    error = run("import", f"{name}.fifo", given=good + b"\n" + good + wrong + b"\n" + good, fails=True)
    assert "line 4, after 2 messages were imported" in error and cause in error
    assert bodies(queue.drain()) == ["good", "good"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_imports_and_a_flag_gives_the_missing_group(deployment, run, encoding):
    queue = Queue(deployment.client("sqs"), f"{encoding}.fifo")
    text = '{"body": "é", "attributes": {"n": 5}}\r\n{"body": "é"}\r\n\r\n'
    run("import", f"{encoding}.fifo", "--group", "g", given=text.encode(encoding))
    assert [(it["Body"], it["Attributes"]["MessageGroupId"]) for it in queue.drain()] == [("é", "g")] * 2
