"""The `fanwise job` commands, and the example."""

import json
import os
import sqlite3
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
from harness import BINARY, ROOT, free_port
from job_user import JobUser

JOB = """name = "owners"
query_file = "owners.sql"

[inputs.events]
queue = "events"

[references.owners]
file = "owners.csv"

[outputs.output]
kind = "sqlite"
path = "owners.db"
table = "seen"
"""


@pytest.fixture
def job(fanwise, server):
    return lambda *arguments: fanwise("job", *arguments, "--endpoint", server.endpoint)


@pytest.fixture
def file(tmp_path):
    query = "CREATE TABLE owners (room nvarchar(max));\n"
    query += "SELECT o.owner, o.room, GetMetadataPropertyValue(e, 'EventId') AS id\n"
    query += "FROM events e JOIN owners o ON e.k = o.k"
    (tmp_path / "owners.sql").write_text(query, encoding="utf-16")
    (tmp_path / "owners.csv").write_text("k;owner;room\r\n1;Zoë;1.10\r\n", encoding="utf-8-sig")
    (tmp_path / "job.toml").write_text(JOB)
    return tmp_path / "job.toml"


def test_a_job_from_apply_to_delete(server, job, file):
    user = JobUser(server)
    assert job("check", file).stdout == "job owners is valid\n"
    assert job("apply", file).stderr == f"error: {file}, line 4: the queue events does not exist\n"
    queue = user.sqs.create_queue(QueueName="events")["QueueUrl"]
    assert "created" in job("apply", file).stdout
    assert job("apply", file).stdout == "job owners unchanged\n"
    sent = [user.sqs.send_message(QueueUrl=queue, MessageBody=it)["MessageId"] for it in ('{"k": 1}', "oops")]
    user.wait("owners", lambda it: it["backlog"] == 2)
    assert "2 unread messages" in job("delete", "owners").stderr
    assert job("list").stdout.splitlines()[1].split()[:3] == ["owners", "stopped", "2"]

    assert job("start", "owners").stdout == "job owners started\n"
    user.caught_up("owners")
    assert server.stop() == 0
    server.start()
    status = json.loads(job("status", "owners", "--json").stdout)
    assert (status["state"], status["counts"]["events"], status["counts"]["malformed"]) == ("running", 2, 1)
    assert "its row    oops" in job("status", "owners").stdout
    rows = sqlite3.connect(server.data / "outputs/owners.db").execute("SELECT * FROM seen").fetchall()
    assert rows == [("Zoë", "1.10", sent[0])]
    [letter] = user.drain("owners-dead-letters")
    assert (letter["Body"], letter["MessageAttributes"]["fanwise.id"]["StringValue"]) == ("oops", sent[1])

    assert job("stop", "owners").stdout == "job owners stopped\n"
    assert job("delete", "owners").stdout == "job owners deleted\n"
    assert json.loads(job("list", "--json").stdout) == []
    missing = job("status", "owners")
    assert (missing.returncode, missing.stderr) == (3, 'error: there is no job named "owners"\n')
    assert [it["TopicArn"] for it in user.sns.list_topics()["Topics"]] == [user.topic]


def test_a_star_writes_system_fields_only_to_a_table_that_has_them(server):
    user = JobUser(server)
    (server.data / "outputs").mkdir(exist_ok=True)
    database = sqlite3.connect(server.data / "outputs/star.db")
    database.execute("CREATE TABLE wide (k INTEGER, PartitionId INTEGER, EventEnqueuedUtcTime TEXT)")
    for table in "wide", "created":
        user.run(table, f"kind = 'sqlite'\npath = 'star.db'\ntable = '{table}'")
    user.publish({"k": 1})
    for table in "wide", "created":
        user.wait(table, lambda it: it["outputs"][0]["written"] == 1)
    wide = "SELECT k, PartitionId, abs(unixepoch(EventEnqueuedUtcTime) - unixepoch()) < 600 FROM wide"
    assert database.execute(wide).fetchall() == [(1, 0, 1)]
    assert database.execute("SELECT * FROM created").fetchall() == [(1,)]


def test_a_skipped_event_is_redriven_to_a_topic_and_a_dropped_row_stays(fanwise, server, job):
    user = JobUser(server)
    user.run("j", "kind = 'sqlite'\npath = 'j.db'\ntable = 't'", "SELECT 6 / v AS r FROM events")
    user.publish([{"v": 3}, {"v": 0}, {"v": 2}])
    user.wait("j", lambda it: it["state"] == "failed")
    assert job("skip", "j").stdout == "job j started; the event goes to the queue j-dead-letters\n"
    user.wait("j", lambda it: it["outputs"][0]["written"] == 2)
    assert "has not failed" in job("skip", "j").stderr

    row = {"fanwise.kind": {"DataType": "String", "StringValue": "unfit"}}
    letters = user.sqs.get_queue_url(QueueName="j-dead-letters")["QueueUrl"]
    user.sqs.send_message(QueueUrl=letters, MessageBody="a row", MessageAttributes=row)
    topic = user.sns.create_topic(Name="again.fifo", Attributes={"FifoTopic": "true"})["TopicArn"]
    user.sqs.create_queue(QueueName="copy")
    copy = topic.replace(":sns:", ":sqs:").replace("again.fifo", "copy")
    user.sns.subscribe(
        TopicArn=topic, Protocol="sqs", Endpoint=copy, Attributes={"RawMessageDelivery": "true"}
    )
    moved = fanwise("redrive", "j-dead-letters", "--to", "again.fifo", "--endpoint", server.endpoint)
    staying = "rows that an output dropped, and messages too large for a topic, stay in the queue"
    assert moved.stdout == f"completed: 1 of 2 messages moved; {staying}\n"
    assert [(it["Body"], it.get("MessageAttributes")) for it in user.drain("copy")] == [('{"v": 0}', None)]
    assert [it["Body"] for it in user.drain("j-dead-letters")] == ["a row"]


def test_a_fault_in_the_query_file_is_placed_there(fanwise, file):
    query = file.with_name("owners.sql")
    query.write_text("SELECT k\nFROM events WHERE")
    assert fanwise("job", "check", file).stderr.startswith(f"error: {query}, line 2: ")


def test_a_missing_server_is_named(fanwise):
    endpoint = f"http://127.0.0.1:{free_port()}"
    assert f"cannot reach {endpoint}" in fanwise("job", "list", "--endpoint", endpoint).stderr


def test_a_form_post_cannot_change_a_job(server):
    with pytest.raises(urllib.error.HTTPError, match="415"):
        urllib.request.urlopen(f"{server.endpoint}/admin/jobs/any/stop", b"{}")


def test_the_example_prints_closed_windows(server):
    environment = {"PATH": f"{BINARY.parent}:{os.environ['PATH']}", "FANWISE_ENDPOINT": server.endpoint}
    command = [sys.executable, ROOT / "examples/price-stats/run.py", server.data]
    printed = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=60
    )
    assert [line.split()[1:] for line in printed.stdout.splitlines()[-4:]] == [
        ["coffee", "4.20", "3"],
        ["tea", "2.70", "3"],
        ["coffee", "4.50", "3"],
        ["tea", "3.00", "3"],
    ], printed.stderr


def test_a_job_fails_at_the_limit_on_its_state_and_goes_on_under_a_higher_one(make_server):
    server = make_server("--max-job-state", "2KiB").start()
    user = JobUser(server)
    query = "SELECT k, COUNT(*) AS n FROM events GROUP BY k, TumblingWindow(day, 7)"
    user.run("counts", "kind = 'sqlite'\npath = 'counts.db'\ntable = 'counts'", query)
    user.publish(*({"k": f"{n:0100}"} for n in range(50)))
    assert (
        "--max-job-state" in user.wait("counts", lambda it: it["state"] == "failed")["last_error"]["message"]
    )
    server.stop()
    server.arguments = []
    server.start()
    user.start("counts")
    assert user.caught_up("counts")["counts"]["events"] == 50
