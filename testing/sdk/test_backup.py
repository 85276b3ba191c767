"""`fanwise backup`, `restore` and `verify`."""

import socket
import sqlite3
import subprocess
import threading

from aws_helpers import Queue, bodies, wait_for
from harness import BINARY
from job_user import JobUser

TABLE = "kind = 'sqlite'\npath = 'inner/rows.db'\ntable = 'rows'"


def flip_a_bit_of(folder, text):
    [log] = folder.glob("*.log")
    data = bytearray(log.read_bytes())
    data[data.rindex(text)] ^= 1
    log.write_bytes(data)
    return log


def test_a_backup_under_load_restores_queues_and_a_jobs_table_as_of_one_moment(
    server, make_server, fanwise, tmp_path
):
    user, file, done = JobUser(server), tmp_path / "backup", threading.Event()
    queue = Queue(user.sqs, "copy")
    user.sns.subscribe(TopicArn=user.topic, Protocol="sqs", Endpoint=queue.arn)
    user.run("rows", TABLE)

    def load():
        for n in iter(lambda: done.is_set(), True):
            user.publish({"n": n})

    publisher = threading.Thread(target=load)
    publisher.start()
    try:
        user.wait("rows", lambda it: it["outputs"][0]["written"] >= 20)
        assert fanwise("backup", file, "--endpoint", server.endpoint).returncode == 0
    finally:
        done.set()
        publisher.join()
    assert file.stat().st_mode & 0o777 == 0o600
    assert "is whole" in fanwise("verify", file).stdout

    restored = make_server()
    assert fanwise("restore", file, "--data", restored.data).returncode == 0
    user = JobUser(restored.start())
    user.publish({"n": True})
    messages = len(user.drain("copy"))
    user.wait("rows", lambda it: it["outputs"][0]["written"] == messages > 20)
    rows = sqlite3.connect(restored.data / "outputs/inner/rows.db").execute("SELECT n FROM rows").fetchall()
    assert rows == [(0,)] * (messages - 1) + [(1,)]


def test_a_backup_pipes_into_a_restore(make_server):
    source, target = make_server("--memory").start(), make_server()
    Queue(source.client("sqs"), "q").send("kept")
    backup = subprocess.check_output([BINARY, "backup", "-", "--endpoint", source.endpoint])
    subprocess.run([BINARY, "restore", "-", "--data", target.data], input=backup, check=True)
    assert bodies(Queue(target.start().client("sqs"), "q").drain()) == ["kept"]


def test_no_id_or_handle_is_given_out_again_after_a_restore(server, make_server, fanwise, tmp_path):
    def send_and_receive(server):
        queue = Queue(server.client("sqs"), "q.fifo", ContentBasedDeduplication=True)
        queue.send("order", MessageGroupId="g")
        [message] = queue.receive()
        return message["MessageId"], message["ReceiptHandle"], int(message["Attributes"]["SequenceNumber"])

    Queue(server.client("sqs"), "q.fifo", ContentBasedDeduplication=True)
    fanwise("backup", tmp_path / "backup", "--endpoint", server.endpoint)
    given = [send_and_receive(server)]
    for restored in make_server(), make_server():
        fanwise("restore", tmp_path / "backup", "--data", restored.data)
        given.append(send_and_receive(restored.start()))
    ids, handles, numbers = zip(*given, strict=True)
    assert len(set(ids)) == len(set(handles)) == 3 and numbers[0] < numbers[1] < numbers[2]
    queue = Queue(restored.client("sqs"), "q.fifo", ContentBasedDeduplication=True)
    queue.sqs.delete_message(QueueUrl=queue.url, ReceiptHandle=handles[0])
    assert queue.attribute("ApproximateNumberOfMessagesNotVisible") == "1"


def test_a_bad_backup_or_a_used_folder_is_refused(server, fanwise, tmp_path):
    file, fresh = tmp_path / "backup", tmp_path / "fresh"
    Queue(server.client("sqs"), "q").send("kept")
    fanwise("backup", file, "--endpoint", server.endpoint)
    assert "in use" in fanwise("restore", file, "--data", server.data).stderr
    assert "in use" in fanwise("verify", server.data).stderr
    server.stop()
    assert "already holds data" in fanwise("restore", file, "--data", server.data).stderr
    file.write_bytes(file.read_bytes()[:-1])
    assert "cut short" in fanwise("verify", file).stderr
    assert "cut short" in fanwise("restore", file, "--data", fresh).stderr
    assert not fresh.exists()
    assert bodies(Queue(server.start().client("sqs"), "q").drain()) == ["kept"]


def test_a_backup_that_meets_damage_fails_and_keeps_the_earlier_one(server, fanwise, tmp_path):
    file = tmp_path / "backup"
    file.write_text("earlier")
    Queue(server.client("sqs"), "q").send("a body to damage")
    server.stop()
    log = flip_a_bit_of(server.data, b"a body to damage")
    assert fanwise("backup", file, "--endpoint", server.start().endpoint).returncode == 1
    assert f"{log} is damaged" in server.log.read_text()
    assert [(it.name, it.read_text()) for it in tmp_path.iterdir()] == [("backup", "earlier")]


def test_two_stalled_backups_hold_up_no_request_and_a_third_waits_its_turn(server, fanwise, tmp_path):
    queue = Queue(server.client("sqs"), "q")
    for _ in range(80):
        queue.send("x" * 250_000)
    stalled = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(2)]
    for client in stalled:
        client.sendall(b"GET /admin/backup HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert client.recv(12) == b"HTTP/1.1 200"
    queue.send("goes through")
    backup = ["backup", tmp_path / "backup", "--endpoint", server.endpoint]
    assert "two backups are running" in fanwise(*backup).stderr
    for client in stalled:
        client.close()
    wait_for(lambda: fanwise(*backup).returncode == 0)


def test_a_salvage_names_the_loss_and_serves_the_rest(server, make_server, fanwise):
    user = JobUser(server)
    user.run("rows", TABLE)
    queue = Queue(user.sqs, "q.fifo", ContentBasedDeduplication=True)
    for body in ("first", "a body to damage", "last"):
        queue.send(body, MessageGroupId="customer-7")
    server.stop()
    assert "is whole" in fanwise("verify", server.data).stdout
    log = flip_a_bit_of(server.data, b"a body to damage")
    damaged = log.read_bytes()

    report = fanwise("verify", server.data)
    assert report.returncode == 1 and "--salvage" in report.stderr
    assert "unreadable: the message bodies of block" in report.stdout and str(log) in report.stdout
    salvaged = make_server()
    report = fanwise("verify", server.data, "--salvage", salvaged.data)
    assert f'queue {queue.arn} has lost 1 messages, of the groups ["customer-7"]' in report.stdout
    assert "job rows is stopped" in report.stdout
    assert log.read_bytes() == damaged

    user = JobUser(salvaged.start())
    assert bodies(user.drain("q.fifo")) == ["first", "last"]
    assert "salvaged" in user.call("/rows")["last_error"]["message"]
    user.call("/rows/start", {"from": "now"})
    user.publish({"n": 1})
    user.wait("rows", lambda it: it["outputs"][0]["written"] == 1)
