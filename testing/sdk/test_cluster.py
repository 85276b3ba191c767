"""Setting a cluster up, and what differs from a single server."""

import contextlib
import http.client
import json
import signal
import socket
import ssl
import subprocess
import urllib.error

import psycopg
import pytest
from botocore.exceptions import ClientError
from cluster import Cluster, ReplicatedPostgres, is_listening
from databases import PASSWORD
from harness import BINARY
from job_user import JobUser, eventually

SPREAD = {"FifoQueue": "true", "DeduplicationScope": "messageGroup", "ContentBasedDeduplication": "true"}


@pytest.fixture(scope="module")
def postgres():
    with contextlib.closing(ReplicatedPostgres()) as server:
        yield server


@pytest.fixture(scope="module")
def cluster(postgres, tmp_path_factory):
    """On two databases, over TLS."""
    tls = f"?sslmode=verify-full&sslrootcert={postgres.folder}/ca.pem"
    first, second = (postgres.create(it).replace("127.0.0.1", "localhost") + tls for it in ("one", "two"))
    with Cluster(tmp_path_factory.mktemp("cluster"), lambda _: ["--store", first, "--store", second]) as it:
        yield it


def send_to_groups(sqs, url, body="{}"):
    for start in range(0, 60, 10):
        entries = [
            {"Id": str(at), "MessageGroupId": f"g{at}", "MessageBody": body.replace("AT", str(at))}
            for at in range(start, start + 10)
        ]
        assert not sqs.send_message_batch(QueueUrl=url, Entries=entries).get("Failed")


def test_groups_spread_over_every_database(cluster, postgres):
    sqs = cluster.client("sqs")
    url = sqs.create_queue(QueueName="wide.fifo", Attributes=SPREAD)["QueueUrl"]
    send_to_groups(sqs, url)
    depth = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["ApproximateNumberOfMessages"])
    assert depth["Attributes"] == {"ApproximateNumberOfMessages": "60"}
    for parity, name in enumerate(["one", "two"]):
        with postgres.connect(name) as connection:
            bodies = "SELECT DISTINCT id >> 56 FROM fanwise.commits WHERE position('{}' IN content) > 0"
            shards = [shard for (shard,) in connection.execute(bodies)]
        assert len(shards) > 4 and all(shard % 2 == parity for shard in shards)
    links = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)"
    assert postgres.execute(f"{links} WHERE application_name = 'fanwise'") == [{"ssl": True}]
    with pytest.raises(ClientError, match="spread over the cluster's shards"):
        sqs.set_queue_attributes(QueueUrl=url, Attributes={"DeduplicationScope": "queue"})


def test_status_lists_the_nodes_and_no_password(cluster):
    status = cluster.status().stdout
    assert all(f"127.0.0.1:{node.port}" in status for node in cluster.nodes)
    assert status.count("serving") == 3
    assert PASSWORD not in status + cluster.logs()


def test_any_node_manages_a_job_that_reads_a_spread_queue(cluster):
    users = [JobUser(node) for node in cluster.nodes]
    sqs = users[0].sqs
    url = sqs.create_queue(QueueName="in.fifo", Attributes=SPREAD)["QueueUrl"]
    sqs.create_queue(QueueName="out")
    job = "name = 'j'\nquery = 'SELECT n INTO output FROM input'\n"
    job += "[inputs.input]\nqueue = 'in.fifo'\n[outputs.output]\n"
    with pytest.raises(urllib.error.HTTPError) as refused:
        users[2].call("", {"toml": job + "kind = 'sqlite'\npath = 'a.db'\ntable = 't'"})
    assert "keep no files" in refused.value.read().decode()
    users[1].call("", {"toml": job + "kind = 'queue'\nqueue = 'out'"})
    users[2].start("j")
    send_to_groups(sqs, url, '{"n": AT}')
    rows = []
    eventually(lambda: rows.extend(users[0].drain("out")) or len(rows) >= 60)
    assert sorted(json.loads(it["Body"])["n"] for it in rows) == list(range(60))


def test_a_node_that_stops_answers_once_more_on_each_open_connection(postgres, make_server):
    node = make_server("--store", postgres.create("stopping")).start()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", node.port, timeout=10)) as kept:

        def ask():
            kept.request("GET", "/health")
            with kept.getresponse() as answer:
                return answer.read(), answer.getheader("Connection")

        assert ask() == (b"ok\n", None)
        node.process.terminate()
        eventually(lambda: not is_listening(node.port))
        assert ask() == (b"ok\n", "close")
    assert node.process.wait(timeout=60) == 0


def test_a_node_that_stops_answers_the_connections_that_it_had_yet_to_accept(postgres, make_server):
    node = make_server("--store", postgres.create("backlog")).start()
    node.process.send_signal(signal.SIGSTOP)
    waiting = [http.client.HTTPConnection("127.0.0.1", node.port, timeout=30) for _ in range(400)]
    for it in waiting:
        it.request("GET", "/health", headers={"Connection": "close"})
    node.process.terminate()
    node.process.send_signal(signal.SIGCONT)
    for it in waiting:
        with contextlib.closing(it), it.getresponse() as answer:
            assert answer.status in (200, 503)
    assert node.process.wait(timeout=60) == 0


def test_a_caller_without_the_clusters_key_is_not_heard(cluster):
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection(("127.0.0.1", cluster.nodes[0].port), timeout=10) as plain:
        plain.sendall(b"\0fanwise peer 2\n")
        with context.wrap_socket(plain) as peer, pytest.raises(ssl.SSLError, match="certificate required"):
            peer.recv(1)


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda url: url.replace(PASSWORD, "wrong"), "password authentication failed"),
        (lambda url: url + "?sslmode=require", "certificate"),
        (lambda url: url + "-missing", "does not exist"),
        (lambda url: url.replace("postgres:", "mysql:"), "a store is a URL"),
    ],
)
def test_a_store_that_cannot_be_used_stops_the_start(fanwise, postgres, change, message):
    outcome = fanwise("serve", "--listen", "127.0.0.1:0", "--store", change(postgres.url()))
    assert outcome.returncode == 1
    assert message in outcome.stderr and PASSWORD not in outcome.stderr


def test_a_single_servers_backup_founds_a_cluster(server, make_server, fanwise, postgres, tmp_path):
    sqs = server.client("sqs")
    url = sqs.create_queue(QueueName="kept.fifo", Attributes=SPREAD)["QueueUrl"]
    send_to_groups(sqs, url, "AT")
    [held] = sqs.receive_message(QueueUrl=url, VisibilityTimeout=600)["Messages"]
    backup, cut, store = tmp_path / "backup", tmp_path / "cut", postgres.create("restored")
    assert fanwise("backup", backup, "--endpoint", server.endpoint).returncode == 0
    cut.write_bytes(backup.read_bytes()[:-20])
    assert fanwise("restore", cut, "--store", store).returncode == 1
    assert "has not finished" in fanwise("serve", "--listen", "127.0.0.1:0", "--store", store).stderr
    assert fanwise("restore", backup, "--store", store).returncode == 0
    assert "already holds a cluster" in fanwise("restore", backup, "--store", store).stderr

    user = JobUser(make_server("--store", store).start())
    send_to_groups(user.sqs, url, "AT")
    user.sqs.delete_message(QueueUrl=url, ReceiptHandle=held["ReceiptHandle"])
    bodies = [it["Body"] for it in user.drain("kept.fifo")]
    assert sorted(map(int, [*bodies, held["Body"]])) == list(range(60))
    depth = user.sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
    assert depth["ApproximateNumberOfMessagesNotVisible"] == "0"


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_of_two_restores_at_once_only_the_later_succeeds(
    server, make_server, fanwise, postgres, tmp_path, order
):
    sqs, name = server.client("sqs"), f"raced{order[0]}"
    url, store = sqs.create_queue(QueueName="q")["QueueUrl"], postgres.create(name)

    def restores_begun():
        begun = "SELECT epoch FROM fanwise.fences, fanwise.commits WHERE shard = 15 AND id = 1"
        with postgres.connect(name) as connection, contextlib.suppress(psycopg.errors.UndefinedTable):
            return connection.execute(begun).fetchone()

    with contextlib.ExitStack() as stack:
        restores = []
        for count, body in enumerate(["earlier", "later"], 1):
            sqs.send_message(QueueUrl=url, MessageBody=body)
            assert fanwise("backup", tmp_path / body, "--endpoint", server.endpoint).returncode == 0
            command = [BINARY, "restore", "-", "--store", store]
            process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
            backup = (tmp_path / body).read_bytes()
            process.stdin.write(backup[:-1])
            process.stdin.flush()
            restores.append((process, backup[-1:]))
            # It has begun, and waits for its last byte.
            eventually(lambda count=count: restores_begun() == (count,))
        for process, rest in (restores[at] for at in order):
            process.communicate(rest, timeout=60)
    assert [process.returncode for process, _ in restores] == [1, 0]
    user = JobUser(make_server("--store", store).start())
    assert sorted(it["Body"] for it in user.drain("q")) == ["earlier", "later"]


def test_a_database_that_could_lose_commits_is_refused_unless_allowed(fanwise, make_server):
    with contextlib.closing(ReplicatedPostgres()) as postgres:

        def refusal(url):
            outcome = fanwise("serve", "--listen", "127.0.0.1:0", "--store", url)
            assert outcome.returncode == 1 and "--allow-unsafe-store" in outcome.stderr
            return outcome.stderr

        candidates = postgres.url(f"{postgres.port},127.0.0.1:{postgres.standby_port}")
        assert "no synchronous standby" in refusal(candidates)
        postgres.add_standby()
        assert make_server("--store", candidates).start().stop() == 0
        postgres.make_quick()
        eventually(lambda: postgres.execute("SHOW fsync") == [{"fsync": "off"}])
        assert "fsync=off" in refusal(postgres.url())
        make_server("--store", postgres.url(), "--allow-unsafe-store").start()
