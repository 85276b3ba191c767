"""The commands that look into a server, `fanwise demo`, and JSON logs."""

import json
import os
import re
import select
import subprocess

import pytest
from harness import BINARY, free_port
from job_user import JobUser

ARN = "arn:aws:sqs:us-east-1:000000000000:"


@pytest.fixture
def run(server, fanwise):
    def run_there(*arguments, status=0, **options):
        result = fanwise(*arguments, "--endpoint", server.endpoint, **options)
        assert result.returncode == status, result.stderr
        return result

    return run_there


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_publish_follows_the_filters_and_ls_and_peek_show_the_result(server, run):
    sns, sqs = server.client("sns"), server.client("sqs")
    topic = sns.create_topic(Name="prices")["TopicArn"]
    sqs.create_queue(QueueName="cheap")
    attributes = {"FilterPolicy": '{"price":[{"numeric":["<",10]}]}', "RawMessageDelivery": "true"}
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=ARN + "cheap", Attributes=attributes)

    verdict = run("publish", "prices", "x", "-a", "price:=50", "--dry-run").stdout.splitlines()[1]
    assert verdict.split()[:2] == ["cheap", "no"] and "price" in verdict
    run("publish", "prices", "-a", "price:=5", input="red \x1b[31m\nline")
    run("publish", "cheap", "--lines", input="\ufeffone\r\n\r\ntwo\r\n")
    bodies = [it["body"] for it in json_lines(run("peek", "cheap", "--json").stdout)]
    assert bodies == ["red \x1b[31m\nline", "one", "two"]
    shown = run("peek", "cheap", "--search", "RED").stdout.splitlines()
    assert shown[0].endswith("visible  price=5") and shown[1:] == [r"    red \u{1b}[31m\nline"]
    assert run("ls", "cheap").stdout.splitlines()[-1].split()[:5] == ["cheap", "sqs", "3", "0", "0"]
    assert json.loads(run("ls", "--json").stdout)["topics"][0]["counters"]["published"] == 1


def test_lines_are_published_in_batches_and_in_order_up_to_a_wrong_one(server, run):
    def commits():
        return int(re.search(r"commit_duration_seconds_count (\d+)", JobUser(server).metrics())[1])

    server.client("sqs").create_queue(QueueName="work.fifo", Attributes={"FifoQueue": "true"})
    lines, options = [f"line {n}" for n in range(1200)], ["publish", "work.fifo", "--lines", "--group", "g"]
    before = commits()
    answers = json_lines(run(*options, "--json", input="\n".join(lines)).stdout)
    assert commits() - before < 100
    error = run(*options, input="a\n\nb\n\0\nc\n", status=1).stderr
    assert "line 4, after 2 messages were published" in error
    assert "takes a subject" in run(*options, "--subject", "s", input="d\ne\n", status=1).stderr
    held = json_lines(run("export", "work.fifo").stdout)
    assert [it["body"] for it in held] == [*lines, "a", "b"]
    assert answers == [{"id": it["id"], "duplicate": False} for it in held[:1200]]


def test_a_line_is_published_without_waiting_for_the_next(server):
    server.client("sqs").create_queue(QueueName="work")
    command = [BINARY, "publish", "work", "--lines", "--json", "--endpoint", server.endpoint]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        for text in b"one\n", b"two\nthr", b"ee\n":
            process.stdin.write(text)
            assert select.select([process.stdout], [], [], 60)[0] and b'"id"' in process.stdout.readline()
    assert process.returncode == 0


@pytest.mark.parametrize("name", ["events", "inbox"])
def test_tail_sees_messages_that_a_consumer_deletes_at_once(server, name):
    sns, sqs = server.client("sns"), server.client("sqs")
    topic = sns.create_topic(Name="events")["TopicArn"]
    sqs.create_queue(QueueName="inbox")
    raw = {"RawMessageDelivery": "true"}
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=ARN + "inbox", Attributes=raw)
    command = [BINARY, "tail", name, "--json", "--limit", "20", "--endpoint", server.endpoint]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as tail:
        try:
            assert "following" in tail.stderr.readline()
            for number in range(20):
                sns.publish(TopicArn=topic, Message=str(number))
                [message] = sqs.receive_message(QueueUrl="inbox")["Messages"]
                sqs.delete_message(QueueUrl="inbox", ReceiptHandle=message["ReceiptHandle"])
            printed, _ = tail.communicate(timeout=30)
        finally:
            tail.kill()
    assert [it["body"] for it in json_lines(printed)] == [str(number) for number in range(20)]


def test_why_names_the_blocking_message_and_redrive_brings_it_back(server, run):
    sqs, fifo = server.client("sqs"), {"FifoQueue": "true"}
    sqs.create_queue(QueueName="dead.fifo", Attributes=fifo)
    policy = json.dumps({"deadLetterTargetArn": ARN + "dead.fifo", "maxReceiveCount": 1})
    sqs.create_queue(QueueName="work.fifo", Attributes=fifo | {"RedrivePolicy": policy})
    run("publish", "work.fifo", "poison", "--group", "a")
    assert "No consumer has received" in run("why", "work.fifo").stdout
    [held] = sqs.receive_message(QueueUrl="work.fifo")["Messages"]
    explanation = run("why", "work.fifo", "a").stdout
    assert "received once." in explanation and held["MessageId"] in explanation and "poison" in explanation

    handle = held["ReceiptHandle"]
    sqs.change_message_visibility(QueueUrl="work.fifo", ReceiptHandle=handle, VisibilityTimeout=0)
    assert "Messages" not in sqs.receive_message(QueueUrl="work.fifo")
    assert run("redrive", "dead.fifo").stdout == "completed: 1 of 1 messages moved\n"
    assert "name a destination" in run("redrive", "work.fifo", status=1).stderr
    assert sqs.receive_message(QueueUrl="work.fifo")["Messages"][0]["Body"] == "poison"


def test_failures_have_their_own_exit_codes(server, run, fanwise):
    server.client("sqs").create_queue(QueueName="twin")
    server.client("sns").create_topic(Name="twin")
    assert "add --topic or --queue" in run("publish", "twin", "x", status=1).stderr
    run("publish", "twin", "x", "--queue")
    assert "NAME=TEXT" in run("publish", "twin", "x", "-a", "bare", status=2).stderr
    assert 'no topic or queue named "other"' in run("tail", "other", status=3).stderr
    assert fanwise("ls", "--endpoint", f"127.0.0.1:{free_port()}").returncode == 4


def test_bash_completes_commands(fanwise):
    script = fanwise("completions", "bash").stdout
    script += 'COMP_WORDS=(fanwise red); COMP_CWORD=1; _fanwise fanwise red fanwise; echo "${COMPREPLY[@]}"'
    assert subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout == "redrive\n"


def test_the_demo_has_traffic_and_touches_no_real_data(demo, fanwise):
    assert f"{demo.endpoint}/console" in demo.greeting
    environment = os.environ | {"FANWISE_ENDPOINT": demo.endpoint}
    [summary] = json_lines(fanwise("tail", "price-summaries", "-n", 1, "--json", env=environment).stdout)
    assert json.loads(summary["body"])["changes"] > 0
    assert fanwise("publish", "billing", "x", "-a", "kind=invoice", env=environment).stdout.strip().isdigit()
    demo.process.terminate()
    assert demo.process.wait(timeout=30) == 0
    assert list(demo.folder.iterdir()) == []


def test_logs_can_be_json(make_server):
    server = make_server("--log-format", "json").start()
    server.stop()
    lines = json_lines(server.log.read_text())
    assert {"timestamp", "level", "message"} <= lines[0].keys()
    assert f"listening on {server.endpoint}" in [it["message"] for it in lines]


def test_resources_are_made_and_their_messages_acted_on(run):
    policy = 'RedrivePolicy={"deadLetterTargetArn": "dead.fifo", "maxReceiveCount": 3}'
    assert run("queue", "create", "dead.fifo").stdout == f"{ARN}dead.fifo\n"
    run("queue", "create", "work.fifo", policy)
    run("topic", "create", "orders.fifo")
    run("subscription", "create", "orders.fifo", "--queue", "work.fifo")
    run("subscription", "set", "orders.fifo/work.fifo", "RawMessageDelivery=true")
    assert re.search("VisibilityTimeout +60", run("queue", "set", "work.fifo", "VisibilityTimeout=60").stdout)
    run("topic", "create", "billing", "--oci", "visibilityInSeconds=5")
    run("subscription", "create", "billing", "--group", "eu", 'filter=:region = "eu"', "isEnabled=false")
    assert re.search(r"eu +billing +disabled +:region", run("ls").stdout)

    run("publish", "orders.fifo", "--lines", "--group", "g", input="bad 1\ngood\nbad 2\n")
    twice = [run("publish", "orders.fifo", "last", "--group", "g", "--dedup-id", "1") for _ in range(2)]
    assert ["duplicate" in it.stderr for it in twice] == [False, True]
    assert "given twice" in run("publish", "orders.fifo", "x", "-a", "n=1", "-a", "n=2", status=1).stderr
    moved = run("message", "dead-letter", "work.fifo", "--search", "bad", status=1)
    assert moved.stdout == "dead-lettered 1 of 2 messages\n" and "1 behind an earlier" in moved.stderr
    [letter] = json_lines(run("peek", "dead.fifo", "--json").stdout)
    run("message", "redrive", "dead.fifo", letter["id"])
    assert run("message", "delete", "work.fifo", "--search", "bad").stdout == "deleted 2 of 2 messages\n"
    assert json_lines(run("history", "work.fifo", "--json").stdout)[-1]["depth"] == 2
    assert "holds 2 messages" in run("queue", "delete", "work.fifo", status=1).stderr
    run("queue", "delete", "work.fifo", "--force")
    run("queue", "show", "work.fifo", status=3)


def test_a_tried_query_becomes_a_job_and_its_file_comes_back(run, tmp_path):
    run("queue", "create", "sales.fifo")
    run("publish", "sales.fifo", '{"n": 2}', "--group", "g")
    query, file = "SELECT n * 2 AS twice FROM [sales.fifo]", tmp_path / "job.toml"
    assert json_lines(run("job", "try", query).stdout) == [{"twice": 4}]
    draft = run("job", "draft", "doubles", query).stdout
    file.write_text(draft.replace('[inputs."sales.fifo"]', "[inputs.sales.fifo]"))
    assert 'needs quotes: "sales.fifo"' in run("job", "apply", file, status=1).stderr
    file.write_text(draft.replace('[inputs."sales.fifo"]', "[inputs.sales]"))
    assert 'needs a section [inputs."sales.fifo"]' in run("job", "apply", file, status=1).stderr
    file.write_text(draft)
    run("job", "apply", file)
    run("job", "export", "doubles", "--to", tmp_path / "saved")
    assert (tmp_path / "saved/doubles.toml").read_text() == draft
    assert "exists already" in run("job", "export", "doubles", "--to", tmp_path / "saved", status=1).stderr
    # As the console writes a time.
    started = run("job", "start", "doubles", "--from", "2999-01-02 09:00:00 +09:00").stdout
    assert "2999-01-02T00:00:00.000Z, a time in the future" in started
    assert "2999-01-02T09:00" in run("job", "start", "doubles", "--from", "2999-01-02 09:00:00 UTC").stdout
