"""The audit log."""

import json
import re

import oci
import pytest
from aws_helpers import wait_for
from conftest import ROOT
from cryptography.hazmat.primitives.asymmetric import rsa
from handlers import serving
from keyed import KeyedServer, code_of, key_entry, oci_identity, secret_of
from on_call import audit_lines, changes, command, metric, problems

QUEUE, TOPIC = (f"arn:aws:{it}:us-east-1:000000000000:payroll" for it in ("sqs", "sns"))
SETTINGS = 'audit_log = "audit.jsonl"\npush_hosts = ["127.0.0.1"]'
KEYS = key_entry("admin") + key_entry("shop", resources=["shop-*"])


@pytest.fixture
def log(tmp_path):
    return tmp_path / "audit.jsonl"


def summary(log):
    return [(it["key"], it["action"], it["resource"], it["outcome"]) for it in audit_lines(log)]


def test_changes_and_admin_reads_are_in_it_by_their_answer_and_traffic_is_not(tmp_path, log):
    job = "name = 'j'\nquery = 'SELECT * FROM a'\ninputs.a.topic = 'payroll'\n"
    job += "outputs.output = { kind = 'queue', queue = 'payroll' }"
    with KeyedServer(tmp_path, KEYS, SETTINGS) as server, serving(lambda *_: 200) as url:
        sqs, sns = server.client("sqs"), server.client("sns")
        sqs.create_queue(QueueName="payroll")
        sns.create_topic(Name="payroll")
        sns.subscribe(TopicArn=TOPIC, Protocol="http", Endpoint=f"{url}/private-path")
        sqs.send_message(QueueUrl="payroll", MessageBody="private-body")
        sqs.receive_message(QueueUrl="payroll")
        sqs.list_queues()
        assert command(server, "ls").returncode == 0
        assert "private-body" in command(server, "peek", "payroll", "--search", "private").stdout
        server.fetch("/_aws/sqs/messages/us-east-1/000000000000/payroll", key="admin")
        server.fetch("/admin/jobs", "POST", "admin", body={"toml": job})
        assert code_of(sqs.set_queue_attributes, QueueUrl="payroll", Attributes={"DelaySeconds": "-1"})
        sqs.delete_queue(QueueUrl="payroll")
    assert summary(log) == [
        ("admin", "sqs:CreateQueue", QUEUE, "ok"),
        ("admin", "sns:CreateTopic", TOPIC, "ok"),
        ("admin", "sns:Subscribe", TOPIC, "ok"),
        ("admin", "fanwise:ReadMessages", QUEUE, "ok"),
        ("admin", "fanwise:ReadMessages", QUEUE, "ok"),
        ("admin", "fanwise:ApplyJob", "job/j", "ok"),
        ("admin", "sqs:SetQueueAttributes", QUEUE, "failed"),
        ("admin", "sqs:DeleteQueue", QUEUE, "ok"),
    ]
    lines = audit_lines(log)
    assert (lines[2]["target"], lines[3]["route"]) == (url, "GET /admin/queues/{queue}/messages")
    assert all(it["address"] == "127.0.0.1" and it["time"].endswith("Z") for it in lines)
    assert "private" not in log.read_text() and log.stat().st_mode & 0o777 == 0o600


def test_a_refusal_names_only_a_key_that_the_server_has_had(tmp_path, log):
    with KeyedServer(tmp_path, KEYS + key_entry("old"), SETTINGS) as server:
        server.config.write_text(server.config.read_text().replace(key_entry("old"), ""))
        changes(server, "reload")
        for key, secret in (
            ("shop", None),
            ("shop", secret_of("other")),
            ("old", None),
            (secret_of("shop"), "shop"),
        ):
            assert code_of(
                server.client("sqs", key, secret).send_message, QueueUrl="payroll", MessageBody="x"
            )
        assert code_of(server.client("sns", "shop").publish, TopicArn=TOPIC, Message="x")
        assert server.fetch("/admin/queues/a%0A%22b/messages", key="shop")[0] == 403
        assert server.fetch("/admin/backup", key=secret_of("admin"), secret="admin")[0] == 401
        assert metric(server, "refusals_total", reason="denied") == 3
        assert metric(server, "refusals_total", reason="unauthenticated") == 4
        assert server.stop() == 0
    assert summary(log) == [
        (None, "fanwise:ApplyConfig", "key old", "ok"),
        ("admin", "fanwise:Reload", "*", "ok"),
        ("shop", "sqs:SendMessage", QUEUE, "denied"),
        ("shop", "sqs:SendMessage", "*", "unauthenticated"),
        ("old", "sqs:SendMessage", "*", "unauthenticated"),
        (None, "sqs:SendMessage", "*", "unauthenticated"),
        ("shop", "sns:Publish", TOPIC, "denied"),
        ("shop", "fanwise:ReadMessages", 'a\n"b', "denied"),
        (None, "fanwise:Backup", "*", "unauthenticated"),
    ]
    assert "secret-of" not in log.read_text()


def test_oci_queue_tells_a_denial_from_a_missing_queue(tmp_path, log):
    config = oci_identity(tmp_path, "team", rsa.generate_private_key(65537, 2048))
    team = key_entry("team", more='oci_public_key_file = "team.pem"')
    team += 'deny = [{ actions = ["oci:DeleteQueue"], resources = ["bills"] }]'
    with KeyedServer(tmp_path, team, SETTINGS) as server:
        user = server.oci(config)
        queue = user.create_queue("bills")
        for target in queue, queue + "0":
            with pytest.raises(oci.exceptions.ServiceError, match="NotAuthorizedOrNotFound"):
                user.admin.delete_queue(target)
        assert server.stop() == 0
    assert summary(log) == [
        ("team", "oci:CreateQueue", "bills", "ok"),
        ("team", "oci:DeleteQueue", queue, "denied"),
        ("team", "oci:DeleteQueue", queue + "0", "failed"),
    ]


def test_every_documented_admin_route_that_does_more_than_describe_is_audited(tmp_path, log):
    rows = re.findall(
        r"^\| (`[A-Z]+ /.*?) \| `(fanwise:\w+)`", (ROOT / "docs/admin-api.md").read_text(), re.M
    )
    routes = [(*route, action) for cell, action in rows for route in re.findall(r"`([A-Z]+) (/\S+)`", cell)]
    assert len(routes) > 30
    with KeyedServer(tmp_path, KEYS, SETTINGS) as server:
        for method, pattern, _ in routes:
            server.fetch(
                re.sub(r"\{\w+\}", "x", pattern), method, "admin", body=None if method == "GET" else {}
            )
    looking = {"fanwise:Describe", "fanwise:GetMetrics"}
    expected = [
        (f"{method} {pattern}", action) for method, pattern, action in routes if action not in looking
    ]
    assert [(it["route"], it["action"]) for it in audit_lines(log)] == expected


def test_a_reload_opens_the_file_again_and_a_full_disk_is_reported(tmp_path, log):
    with KeyedServer(tmp_path, KEYS, SETTINGS, days=30) as server:
        sqs, rotated = server.client("sqs"), log.rename(tmp_path / "audit.1")
        sqs.create_queue(QueueName="before")
        log.symlink_to("/dev/full")
        changes(server, "reload")
        sqs.create_queue(QueueName="lost")
        assert "No space left" in problems(server)["audit_log_failing"]["message"]
        assert metric(server, "audit_lines_lost_total") == 2
        log.unlink()
        changes(server, "reload")
        wait_for(lambda: problems(server) == {}, 30)
    assert json.loads(rotated.read_text())["resource"].endswith(":before")
    assert summary(log) == [("admin", "fanwise:Reload", "*", "ok")]


def test_a_reload_that_is_refused_still_opens_the_file_again(tmp_path, log):
    with KeyedServer(tmp_path, KEYS, SETTINGS) as server:
        log.rename(tmp_path / "audit.1")
        server.config.write_text("not TOML")
        assert command(server, "reload").returncode == 1
        server.client("sqs").create_queue(QueueName="payroll")
    assert summary(log)[-1] == ("admin", "sqs:CreateQueue", QUEUE, "ok")
