"""What a server says of itself: request metrics, the debug log and `fanwise status`."""

import contextlib
import json
import socket
import urllib.request
from http.client import HTTPConnection

from aws_helpers import wait_for
from harness import free_port
from job_user import JobUser, eventually
from keyed import KeyedServer, code_of, key_entry
from oci_user import OciUser
from on_call import command, metric, problems, webhook


def test_requests_are_counted_by_api_operation_and_status(server):
    sqs = server.client("sqs")
    sqs.create_queue(QueueName="orders")
    for queue in "orders", "orders", "missing":
        code_of(sqs.send_message, QueueUrl=queue, MessageBody="x")
    server.client("sns").list_topics()
    server.client("sts").get_caller_identity()
    OciUser(server.endpoint).admin.list_queues()
    command(server, "peek", "orders")
    for invented in "/?Action=Invented", "/20210201/invented", "/admin/invented":
        with contextlib.suppress(OSError):
            urllib.request.urlopen(server.endpoint + invented)
    for api, operation, status, count in [
        ("sqs", "SendMessage", 200, 2),
        ("sqs", "SendMessage", 400, 1),
        ("sns", "ListTopics", 200, 1),
        ("sts", "GetCallerIdentity", 200, 1),
        ("oci", "ListQueues", 200, 1),
        ("admin", "GET /admin/queues/{queue}/messages", 200, 1),
        ("sns", "unknown", 400, 1),
        ("oci", "unknown", 404, 1),
        ("admin", "unknown", 404, 1),
    ]:
        assert metric(server, "requests_total", api=api, operation=operation, status=status) == count
    assert metric(server, "request_duration_seconds_bucket", operation="SendMessage", le="+Inf") == 3
    assert metric(server, "build_info", version=command(server, "--version").stdout.split()[1]) == 1


def test_a_client_that_gives_up_is_counted(server):
    server.client("sqs").create_queue(QueueName="q")
    with socket.create_connection(("127.0.0.1", server.port)) as link:
        link.sendall(b"GET /?Action=ReceiveMessage&QueueUrl=q&WaitTimeSeconds=20 HTTP/1.1\r\n\r\n")
        wait_for(lambda: metric(server, "long_polls") == 1, 30)
    wait_for(lambda: metric(server, "requests_total", operation="ReceiveMessage", status=499), 30)


def test_the_debug_log_names_the_resource_account_and_region(make_server):
    server = make_server("--log-level", "debug", "--log-format", "json").start()
    sqs = server.client("sqs", "eu-north-1", "123456789012")
    assert code_of(sqs.send_message, QueueUrl="parcels", MessageBody="private-body")
    [line] = [
        json.loads(it) for it in server.log.read_text().splitlines() if '"operation":"SendMessage"' in it
    ]
    assert (line["account"], line["region"], line["status"]) == ("123456789012", "eu-north-1", 400)
    assert line["resource"] == "arn:aws:sqs:eu-north-1:123456789012:parcels"
    assert "private-body" not in server.log.read_text()


def test_a_topic_drops_only_what_neither_a_subscription_nor_a_job_takes(server):
    user = JobUser(server)

    def dropped():
        user.publish({"n": 1})
        return metric(server, "topic_messages_discarded_total", topic="events")

    urllib.request.urlopen(f"{server.endpoint}/admin/topics/events/tail").close()
    assert dropped() == 1, "a tail only looks"
    user.apply("copy", "SELECT * FROM events", output="kind = 'sqlite'\npath = 'a.db'\ntable = 'a'")
    assert dropped() == 1
    server.crash_and_restart()
    assert dropped() == 0
    assert command(server, "job", "delete", "copy").returncode == 0
    assert dropped() == 1


def test_status_names_each_stalled_job_trigger_and_subscriber_until_it_is_cured(make_server, tmp_path):
    nobody, file = f"127.0.0.1:{free_port()}", tmp_path / "fanwise.toml"
    file.write_text(
        f'[queues.work]\nVisibilityTimeout = 0\n[triggers.ship]\nqueue = "work"\nurl = "http://{nobody}"'
    )
    server = make_server("--config", file).start()
    assert command(server, "status").stdout == "No problems.\n"
    user = JobUser(server)
    user.run(
        "casts", "kind = 'sqlite'\npath = 'a.db'\ntable = 'a'", "SELECT CAST(n AS bigint) AS n FROM events"
    )
    user.run("waits", f"kind = 'postgres'\nurl = 'postgres://a@{nobody}/b'\ntable = 'a'")
    with webhook(lambda: user.sns, status=500) as (url, received):
        user.sns.subscribe(TopicArn=user.topic, Protocol="http", Endpoint=f"{url}/private-path")
        assert received.get(timeout=30) == "confirmed"
        user.publish({"n": "private-value"})
        user.sqs.send_message(QueueUrl="work", MessageBody="x")
        found = eventually(lambda: len(it := problems(server)) == 4 and it, explain=lambda: problems(server))
    subscription = found["subscriber_failing"]["resource"]
    assert {kind: it["resource"] for kind, it in found.items()} == {
        "job_failed": "casts",
        "job_waiting": "waits",
        "trigger_failing": "ship",
        "subscriber_failing": user.sns.list_subscriptions()["Subscriptions"][0]["SubscriptionArn"],
    }
    shown = command(server, "status").stdout
    assert "fanwise job skip casts" in shown and "answered 500" in shown and "private" not in shown
    user.call("/casts/skip", {})
    user.call("/waits/stop", {})
    user.sns.unsubscribe(SubscriptionArn=subscription)
    file.write_text("")
    assert "trigger ship removed" in command(server, "reload").stdout
    eventually(lambda: problems(server) == {}, explain=lambda: problems(server))


def test_refusing_has_one_log_line_at_its_start_and_one_at_its_end(make_server):
    server = make_server("--max-connections", "2").start()

    def lines():
        return [it for it in server.log.read_text().splitlines() if "refusing work" in it]

    with contextlib.ExitStack() as held:

        def take_a_connection():
            """The server may not have seen an earlier one close, and then does not keep this one."""
            link = held.enter_context(contextlib.closing(HTTPConnection("127.0.0.1", server.port)))
            link.request("GET", "/health")
            return not link.getresponse().will_close

        assert wait_for(take_a_connection) and wait_for(take_a_connection)
        assert metric(server, "connections") == 2
        sqs = server.client("sqs")
        assert [code_of(sqs.list_queues) for _ in range(20)] == ["ServiceUnavailable"] * 20
        urllib.request.urlopen(f"{server.endpoint}/health").close()
        assert metric(server, "refusals_total", reason="connections") == 20
        assert problems(server)["refusing"]["resource"] == "connections"
    began, ended = wait_for(lambda: len(it := lines()) == 2 and it, 60)
    assert "WARN" in began and "no longer" in ended and "refusals=20" in ended
    assert problems(server) == {}


def test_status_warns_a_week_before_the_certificate_expires(tmp_path):
    with KeyedServer(tmp_path, key_entry("admin"), days=6) as server:
        assert list(problems(server)) == ["certificate_expiring"]
