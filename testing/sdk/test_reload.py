"""SIGHUP, `fanwise reload` and `fanwise config check`."""

import contextlib
import json
import os
import signal
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from aws_helpers import wait_for
from cluster import ReplicatedPostgres
from databases import PASSWORD, Postgres
from handlers import serving
from harness import free_port
from job_user import eventually
from kafka_broker import Broker
from kafka_peers import Topic
from keyed import KeyedServer, code_of, key_entry, secret_of, write_certificate
from on_call import changes, command, metric, problems, webhook

ADMIN = key_entry("admin")
TOPIC = "arn:aws:sns:us-east-1:000000000000:events"
JOB = """name = "copy"
query = "SELECT n FROM events"
inputs.events.{} = "events"
outputs.output = {{ kind = "queue", queue = "rows" }}
"""


def subscription(kind, endpoint):
    return f'[[subscriptions]]\ntopic = "events"\n{kind} = "{endpoint}"\n'


def endpoints(sns):
    listed = sns.list_subscriptions_by_topic(TopicArn=TOPIC)["Subscriptions"]
    return sorted(it["Endpoint"].rsplit(":", 1)[-1] for it in listed)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "fanwise.toml"


def test_rotating_a_key_and_a_certificate_under_load_fails_no_request(tmp_path):
    renewed = tmp_path / "renewed"
    renewed.mkdir()
    write_certificate(renewed, days=90)
    server = KeyedServer(tmp_path, ADMIN + key_entry("old"), days=30)
    new_certificate, trusted = (renewed / "cert.pem").read_text(), tmp_path / "trusted.pem"
    trusted.write_text(Path(server.certificate).read_text() + new_certificate)
    server.certificate, first_file = str(trusted), server.config.read_text()
    server.trust = ssl.create_default_context(cafile=trusted)
    keys, is_over = ["old"], threading.Event()
    rounds = [0] * 4

    def days_left():
        return round((metric(server, "tls_certificate_expiry_timestamp_seconds") - time.time()) / 86400)

    def load(worker, clients):
        while not is_over.is_set():
            clients[keys[0]].send_message(QueueUrl="busy", MessageBody="x")
            # Half of the workers shake hands for each request, and the others keep their connection.
            if worker % 2:
                clients[keys[0]].close()
            rounds[worker] += 1

    def let_the_load_run():
        before = list(rounds)
        wait_for(lambda: all(now > then + 3 for now, then in zip(rounds, before, strict=True)), 60)

    def hang_up():
        reloads = server.log.read_text().count("reloaded")
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: server.log.read_text().count("reloaded") > reloads, 60)
        let_the_load_run()

    with server, ThreadPoolExecutor() as pool:
        sqs, poller = server.client("sqs"), server.client("sqs", "old")
        busy, quiet = (sqs.create_queue(QueueName=it)["QueueUrl"] for it in ("busy", "quiet"))
        clients = [{key: server.client("sqs", key) for key in ("old", "new")} for _ in rounds]
        workers = [pool.submit(load, *it) for it in enumerate(clients)]
        try:
            let_the_load_run()
            assert days_left() == 30
            server.config.write_text(first_file + key_entry("new"))
            hang_up()
            keys[0] = "new"
            let_the_load_run()
            poll = pool.submit(poller.receive_message, QueueUrl=quiet, WaitTimeSeconds=20)
            wait_for(lambda: metric(server, "long_polls") == 1, 60)
            server.config.write_text(first_file.replace(key_entry("old"), key_entry("new")))
            for name in "cert.pem", "key.pem":
                os.replace(renewed / name, tmp_path / name)
            hang_up()
            sqs.send_message(QueueUrl=quiet, MessageBody="across")
        finally:
            is_over.set()
            for worker in workers:
                worker.result()
        assert poll.result()["Messages"][0]["Body"] == "across"
        assert metric(server, "queue_visible_messages", queue="busy") == sum(rounds)
        assert code_of(poller.send_message, QueueUrl=busy, MessageBody="x") == "InvalidClientTokenId"
        assert ssl.get_server_certificate(("127.0.0.1", server.port)) == new_certificate
        assert days_left() == 90


def test_a_bad_file_changes_nothing_and_says_why(tmp_path):
    with KeyedServer(tmp_path, ADMIN, days=30) as server:
        good, key = server.config.read_text(), (tmp_path / "key.pem").read_text()
        added = good + key_entry("shop") + "[queues.early]\n"
        (tmp_path / "job.toml").write_text(JOB.format("topic"))
        for text, cause in [
            (added + "[queues.late]\nVisibilityTimeout = -1", "fanwise.toml:15: "),
            (added + "[queues", "fanwise.toml:14: "),
            (added + '[[jobs]]\nfile = "job.toml"', "job.toml, line 3"),
            (added + '[triggers.a]\nqueue = "early"\nurl = "http://127.0.0.1:1"', "--push-hosts"),
            (added.replace("[server]", '[server]\naudit_log = "missing/audit"'), "finds no folder"),
            (added.replace('"key.pem"', '"cert.pem"'), "fanwise.toml:2: "),
            ("", "only a restart takes the last one away"),
        ]:
            server.config.write_text(text)
            run = command(server, "reload")
            assert run.returncode == 1 and "nothing was changed" in run.stderr and cause in run.stderr
            assert cause in problems(server)["reload_failed"]["message"]
            assert code_of(server.client("sqs", "shop").list_queues) == "InvalidClientTokenId"
            assert "QueueUrls" not in server.client("sqs").list_queues()
        assert metric(server, "config_last_reload_successful") == 0
        server.config.write_text(added)
        assert changes(server, "reload") == ["key shop added", "queue early created"]
        assert changes(server, "reload") == [] and problems(server) == {}
        assert secret_of("shop") not in server.log.read_text() and key not in server.log.read_text()


def test_allow_lists_and_the_log_level_follow_the_file_and_the_rest_waits_for_a_restart(tmp_path):
    lists = 'push_hosts = ["127.0.0.1"]\njob_hosts = ["127.0.0.1"]\nlog_level = "debug"'
    output = f'{{ kind = "postgres", url = "postgres://a@127.0.0.1:{free_port()}/b", table = "c" }}'
    job = {"toml": JOB.format("topic").replace('{ kind = "queue", queue = "rows" }', output)}
    with KeyedServer(tmp_path, ADMIN + "[topics.events]") as server, serving(lambda *_: 200) as url:
        closed, sns = server.config.read_text(), server.client("sns")

        def refusals():
            refused = code_of(sns.subscribe, TopicArn=TOPIC, Protocol="http", Endpoint=url)
            return refused, server.fetch("/admin/jobs/check", "POST", "admin", body=job)[0]

        assert refusals() == ("InvalidParameter", 400) and "DEBUG" not in server.log.read_text()
        server.config.write_text(closed.replace("[server]", f'[server]\n{lists}\nregion = "eu-west-1"'))
        run = command(server, "reload")
        assert run.stdout.split()[1:] == [
            word for it in ("job_hosts", "log_level", "push_hosts") for word in ("setting", it, "changed")
        ]
        assert run.stderr == "warning: the change of region takes effect only at a restart\n"
        assert refusals() == (None, 200) and "DEBUG" in server.log.read_text()
        server.config.write_text(closed)
        assert command(server, "reload").stderr == ""
        assert refusals() == ("InvalidParameter", 400)


def test_a_job_loses_its_open_connections_to_hosts_that_leave_the_list(tmp_path):
    with contextlib.closing(Postgres()) as database, contextlib.closing(Broker()) as broker:
        table, kafka = (f'"127.0.0.1:{it.port}",' for it in (database, broker))
        server = KeyedServer(tmp_path, ADMIN, f'job_hosts = [{table}{kafka}]\njob_variables = ["OUTPUT_URL"]')
        server.environment, rides = {"OUTPUT_URL": database.url()}, Topic(broker)
        job = f"""name = 'copy'\nquery = 'SELECT n FROM rides'
            inputs.rides = {{ kafka = 'rides', url = 'kafka://127.0.0.1:{broker.port}' }}
            [outputs.output]\n{database.section("copies")}"""
        everything = server.config.read_text()

        def status():
            return json.loads(server.fetch("/admin/jobs/copy", key="admin")[1])

        def reload_without(entry):
            server.config.write_text(everything.replace(entry, ""))
            changes(server, "reload")

        def wait_until_written(count):
            eventually(lambda: status()["outputs"][0]["written"] == count, explain=status)

        with server:
            rides.send(0, [{"n": 0}])
            assert server.fetch("/admin/jobs", "POST", "admin", body={"toml": job})[0] == 200
            assert command(server, "job", "start", "copy").returncode == 0
            wait_until_written(1)
            for number, entry in enumerate([table, kafka, '"OUTPUT_URL"'], 1):
                reload_without(entry)
                rides.send(0, [{"n": number}])
                cause = "does not list " + entry.strip('",')
                eventually(lambda cause=cause: cause in str(problems(server)), explain=status)
                assert len(database.rows("copies")) == number
                reload_without("")
                wait_until_written(number + 1)
        assert sorted(it["n"] for it in database.rows("copies")) == [0, 1, 2, 3]


def test_quotas_follow_the_file(tmp_path):
    with KeyedServer(tmp_path, ADMIN + key_entry("shop")) as server:
        plain, sqs = server.config.read_text(), server.client("sqs", "shop")
        server.config.write_text(plain + "quota = { connections = 0 }\n" + key_entry("more"))
        assert "nothing was changed" in command(server, "reload").stderr
        server.config.write_text(plain + "[queues.q]\nquota = { messages = 1 }")
        expected = ["queue q created", "quota of arn:aws:sqs:us-east-1:000000000000:q set"]
        assert changes(server, "config", "check", server.config) == changes(server, "reload") == expected
        refusals = [code_of(sqs.send_message, QueueUrl="q", MessageBody=it) for it in "ab"]
        assert refusals[0] is None and refusals[1]
        server.config.write_text(plain + "quota = { requests_per_second = 1 }")
        assert changes(server, "reload") == ["key shop updated", expected[1].replace(" set", " removed")]
        server.client("sqs").send_message(QueueUrl="q", MessageBody="c")
        assert any(code_of(sqs.list_queues) for _ in range(100))


@pytest.mark.parametrize("is_restarted", [False, True])
def test_only_a_subscription_that_has_left_the_file_is_removed(make_server, file, is_restarted):
    server = make_server("--config", file)
    sns = server.client("sns")
    queues = "[topics.events]\n[queues.kept]\n[queues.dropped]\n[queues.by-hand]\n" + subscription(
        "queue", "kept"
    )
    with webhook(lambda: sns) as (old, to_old), webhook(lambda: sns) as (new, to_new):
        file.write_text(queues + subscription("queue", "dropped") + subscription("url", old + "/a-secret"))
        server.start()
        assert to_old.get(timeout=30) == "confirmed"
        by_hand = TOPIC.replace("sns", "sqs").replace("events", "by-hand")
        sns.subscribe(TopicArn=TOPIC, Protocol="sqs", Endpoint=by_hand)
        file.write_text(queues + subscription("url", new))
        expected = [
            f"subscription of {new} to events created",
            "subscription of dropped to events removed",
            f"subscription of {old} to events removed",
        ]
        assert changes(server, "config", "check", file) == expected
        if is_restarted:
            server.crash_and_restart()
        else:
            assert changes(server, "reload") == expected
        assert to_new.get(timeout=30) == "confirmed"
        sns.publish(TopicArn=TOPIC, Message="hello")
        assert to_new.get(timeout=30) == "hello" and to_old.empty()
        assert endpoints(sns) == [new.rsplit(":", 1)[1], "by-hand", "kept"]
    for listed in sns.list_subscriptions()["Subscriptions"]:
        assert "declared" not in str(
            sns.get_subscription_attributes(SubscriptionArn=listed["SubscriptionArn"])
        )
    assert server.stop() == 0
    server.arguments = []
    assert len(endpoints(server.start().client("sns"))) == 3, "no file is not an empty file"
    assert server.stop() == 0
    server.arguments = ["--config", file]
    file.write_text("")
    assert endpoints(server.start().client("sns")) == ["by-hand"]
    assert "a-secret" not in server.log.read_text()


def test_a_reload_edits_a_job_but_leaves_it_stopped_and_destroys_no_unread_message(make_server, file):
    job = file.with_name("job.toml")
    job.write_text(JOB.format("queue"))
    file.write_text('[topics.events]\n[queues.events]\n[queues.rows]\n[[jobs]]\nfile = "job.toml"\n')
    server = make_server("--config", file).start()
    assert command(server, "job", "stop", "copy").returncode == 0
    server.client("sqs").send_message(QueueUrl="events", MessageBody='{"n": 1}')
    eventually(lambda: metric(server, "queue_messages_deleted_total", queue="events"))
    job.write_text(JOB.format("queue").replace("SELECT n", "SELECT n + 1 AS n"))
    assert changes(server, "config", "check", file) == changes(server, "reload") == ["job copy updated"]
    assert metric(server, "job_state", state="stopped") == 1
    job.write_text(JOB.format("topic"))
    file.write_text(file.read_text() + "[queues.more]")
    assert "has the only copy of 1 unread" in command(server, "reload").stderr
    assert metric(server, "queue_groups", queue="more") is None


def test_a_check_shows_what_would_change_and_changes_nothing(tmp_path):
    queues = "[queues.orders]\nVisibilityTimeout = 5\nDelaySeconds = 1\n"
    with KeyedServer(tmp_path, ADMIN + key_entry("old") + key_entry("shop") + queues) as server:
        (folder := tmp_path / "draft").mkdir()
        write_certificate(folder)
        (folder / "secret").write_text("another-secret-0123456789")
        (folder / "job.toml").write_text(JOB.format("topic"))
        text = server.config.read_text().replace(key_entry("old"), "").replace("Timeout = 5", "Timeout = 6")
        text = text.replace(f'secret = "{secret_of("shop")}"', 'secret_file = "secret"')
        text += '[topics.events]\n[queues.rows]\n[oci_queues.bills]\n[[jobs]]\nfile = "job.toml"\n'
        (draft := folder / "new.toml").write_bytes(("\ufeff" + text).replace("\n", "\r\n").encode())
        assert [it.split(" as ")[0] for it in changes(server, "config", "check", draft)] == [
            "key shop updated: credentials",
            "key old removed",
            "topic events created",
            "queue orders updated: VisibilityTimeout",
            "queue rows created",
            "OCI queue bills created",
            "job copy created",
        ]
        assert changes(server, "reload") == []
        assert len(server.client("sqs", "old").list_queues()["QueueUrls"]) == 1
        (folder / "key.pem").write_text("")
        assert f"{draft}:2: " in command(server, "config", "check", draft).stderr


def test_a_check_sends_no_secret_of_a_key_or_of_the_store(fanwise, file):
    sent, rule = [], 'allow = [{ actions = ["*"], resources = ["*"] }]'
    file.with_name("secret").write_text("secret-of-filed-0123456789\n")
    text = f'[server]\nstore = [\n"postgres://a:{PASSWORD}@127.0.0.1/b",\n]\n{ADMIN}'
    text += f"[keys.filed]\nsecret_file = 'secret'\n{rule}\n"
    text += f"[keys.long]\nsecret = '''\nsecret-of-long-0123456789\n'''\n{rule}\n"
    with serving(lambda body, _: sent.append(body) or {"changes": [], "warnings": []}) as url:
        file.write_text(text)
        assert fanwise("config", "check", file, "--endpoint", url).returncode == 0
        file.write_text(text + "oci_public_key_file = 'secret'")
        assert fanwise("config", "check", file, "--endpoint", url).returncode == 1
    [body] = sent
    assert "secret-of" not in str(body) and PASSWORD not in str(body)
    assert body["toml"].count("\n") == text.count("\n")


def test_a_check_and_a_reload_refuse_what_the_next_start_would(tmp_path, fanwise):
    assert fanwise("encryption", "add-key", tmp_path / "own.keys").returncode == 0
    encryption = 'encryption_key_file = "own.keys"'
    with KeyedServer(tmp_path, ADMIN, encryption) as server:
        good = server.config.read_text()
        for old, new, cause in [
            (ADMIN, "", "the file has no keys"),
            (encryption, "", "has no encryption_key_file"),
            ("own.keys", "other.keys", ":4: the server finds no file"),
            (encryption, f'{encryption}\naudit_log = "nowhere/audit"', ":5: the server finds no folder"),
            ('tls_key = "key.pem"', "", "need each other"),
        ]:
            server.config.write_text(good.replace(old, new))
            for run in command(server, "config", "check", server.config), command(server, "reload"):
                assert run.returncode == 1 and cause in run.stderr


@pytest.mark.parametrize("flag", ["--offline", "--endpoint"])
def test_a_check_needs_no_server(fanwise, file, flag):
    flags = [flag] if flag == "--offline" else [flag, f"127.0.0.1:{free_port()}"]
    for text, line in [
        ("[queues.orders]\n\nVisibilityTimeout = 99999", 3),
        ('[server]\n\nlisten = "192.0.2.1:1"', 3),
        (ADMIN.replace(secret_of("admin"), "short"), 2),
        (subscription("queue", "missing"), 3),
    ]:
        file.write_text(text)
        run = fanwise("config", "check", file, *flags)
        assert run.returncode == 1 and f"error: {file}:{line}: " in run.stderr
    file.write_text('[server]\naudit_log = "audit"\n[queues.orders]')
    run = fanwise("config", "check", file, *flags, cwd=file.parent)
    assert (run.returncode, run.stdout) == (
        0,
        "The file is good. On a new server:\n    queue orders created\n",
    )
    assert ("cannot reach" in run.stderr) == (flag == "--endpoint")
    assert list(file.parent.iterdir()) == [file]


def test_a_node_with_an_older_file_undoes_nothing(make_server, tmp_path):
    calls = []

    def declarations(url, queue, timeout):
        resources = "[topics.events]\n[queues.first]\n[queues.second]\n"
        resources += f"[queues.work]\nVisibilityTimeout = {timeout}\n"
        return resources + subscription("queue", queue) + f'[triggers.ship]\nqueue = "work"\nurl = "{url}"\n'

    def state(node):
        attributes = node.client("sqs").get_queue_attributes(QueueUrl="work", AttributeNames=["All"])
        return endpoints(node.client("sns")), attributes["Attributes"]["VisibilityTimeout"]

    def start(node, word):
        before = node.log.read_text().count(word) if node.log.exists() else 0
        node.start()
        eventually(lambda: node.log.read_text().count(word) > before, explain=node.log.read_text)

    with (
        contextlib.closing(ReplicatedPostgres()) as postgres,
        serving(lambda *_: calls.append("old")) as old_url,
        serving(lambda *_: calls.append("new")) as new_url,
    ):
        old, new = declarations(old_url, "first", 31), declarations(new_url, "second", 32)
        files = [tmp_path / "ahead.toml", tmp_path / "behind.toml"]
        postgres.make_quick()
        flags = ["--allow-unsafe-store", "--store", postgres.url()]
        ahead, behind = (make_server(*flags, "--config", it) for it in files)
        for node, file in zip([ahead, behind], files, strict=True):
            file.write_text(old)
            start(node, "is applied")
        files[0].write_text(new)
        assert "trigger ship updated" in changes(ahead, "reload")
        eventually(lambda: "config_outdated" in problems(behind))
        assert [metric(it, "config_outdated") for it in (ahead, behind)] == [0, 1]

        files[1].write_text(f"# Saved later, with the same declarations.\n{old}")
        assert "the cluster follows a later file" in command(behind, "reload").stderr
        assert behind.stop() == 0
        start(behind, "the cluster follows a later file")
        assert ahead.stop() == 0
        assert state(behind) == (["second"], "32")
        behind.client("sqs").send_message(QueueUrl="work", MessageBody="x")
        assert eventually(lambda: calls) == ["new"]

        assert "subscription of second to events removed" in changes(behind, "reload", "--force")
        assert state(behind) == (["first"], "31")
        eventually(lambda: problems(behind) == {})
        files[1].write_text(new)
        changes(behind, "reload")
        assert state(behind) == (["second"], "32"), "a node that has the current file may replace it"
        assert behind.stop() == 0
