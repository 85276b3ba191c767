"""Socket activation and readiness, with systemd's own tools."""

import os
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from aws_helpers import Queue, bodies
from harness import BINARY, ROOT, Endpoint, free_port
from job_user import eventually

# Keeps the socket as systemd does, and starts a server on it until one fails.
SUPERVISOR = """while sh -c 'echo $$ >pid; LISTEN_PID=$$ exec "$@"' sh "$@"; do :; done"""


@pytest.fixture
def activated(tmp_path):
    server, port = Endpoint(), free_port()
    server.endpoint, server.port = f"http://127.0.0.1:{port}", port
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices, (tmp_path / "log").open("w") as log:
        notices.bind(str(tmp_path / "notify"))
        notices.settimeout(60)
        command = ["systemd-socket-activate", "-l", f"127.0.0.1:{port}", f"-ENOTIFY_SOCKET={tmp_path}/notify"]
        command += ["sh", "-c", SUPERVISOR, "sh", BINARY, "serve", "--listen", "no address"]
        process = subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log, start_new_session=True)
        eventually(lambda: "Listening on" in (tmp_path / "log").read_text())

        def restart():
            os.kill(int((tmp_path / "pid").read_text()), signal.SIGTERM)

        server.restart, server.notice = restart, lambda: notices.recv(100).strip()
        yield server
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_restarts_under_load_fail_no_request_on_a_new_connection(activated):
    sqs, is_over = activated.client("sqs"), threading.Event()
    sqs.meta.events.register("before-send", lambda request, **_: request.headers.update(Connection="close"))
    queue, sent = Queue(sqs, "orders"), []
    assert activated.notice() == b"READY=1"

    def load(sender):
        while not is_over.wait(0.02):
            queue.send(body := f"{sender}-{len(sent)}")
            sent.append(body)

    with ThreadPoolExecutor() as pool:
        senders = [pool.submit(load, it) for it in range(4)]
        try:
            for _ in range(3):
                goal = len(sent) + 10
                eventually(lambda goal=goal: len(sent) > goal or any(it.done() for it in senders))
                activated.restart()
                assert activated.notice() == b"READY=1"
        finally:
            is_over.set()
        for sender in senders:
            sender.result()
    assert sorted(bodies(queue.drain())) == sorted(sent)


@pytest.mark.alone
def test_a_connection_that_is_still_silent_at_a_stop_gets_its_answer(activated, tmp_path):
    with socket.create_connection(("127.0.0.1", activated.port), timeout=60) as client:
        # Connections are accepted in order, so the first has been by the time that this is answered.
        activated.client("sqs").list_queues()
        activated.restart()
        eventually(lambda: "stopping" in (tmp_path / "log").read_text())
        client.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert client.recv(12) == b"HTTP/1.1 200"


def test_the_units_are_valid(tmp_path):
    for unit in "fanwise.service", "fanwise.socket":
        text = (ROOT / "packaging" / unit).read_text()
        (tmp_path / unit).write_text(text.replace("/usr/local/bin/fanwise", str(BINARY)))
    verdict = subprocess.run(
        ["systemd-analyze", "verify", *tmp_path.iterdir()], capture_output=True, text=True
    )
    assert verdict.returncode == 0 and "fanwise" not in verdict.stderr, verdict.stderr
