"""A real Prometheus scrapes real servers, and each example alert fires on its fault."""

import contextlib
import json
import re
import signal
import socket
import sqlite3
import subprocess
import time
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import ReplicatedPostgres
from conftest import ROOT
from harness import Server, free_port
from job_user import JobUser, eventually
from keyed import KeyedServer, code_of, key_entry, secret_of, write_certificate
from on_call import command, metric, problems, webhook

PROGRAMS = ROOT / "target/tools/prometheus/usr/bin"
RULES = (ROOT / "examples/alerts.yml").read_text()
# Nobody waits for minutes here, or publishes ten thousand events. The rules are otherwise unchanged.
SHORTCUTS = [(r"for: \d+m", "for: 0s"), (r"> 600\b", "> 2"), (r"> 10000\b", "> 10")]
SQLITE = "kind = 'sqlite'\npath = 'rows.db'\ntable = '{}'"

FAULTS = {
    "server": {"ServerIsDown", "RequestsAreRejected", "CertificateExpiresSoon", "ReloadFailed"}
    | {"AuditLogLosesLines", "QuotaIsReached"},
    "room": {"DiskIsFillingUp", "DiskIsNearlyFull", "ServerRefusesWork", "BudgetIsNearlyUsed"},
    "messages": {"QueueIsStuck", "MessagesAreFailing", "QueueLosesMessages", "TopicCannotDeliver"}
    | {"TriggerIsFailing", "SubscriberIsFailing"},
    "jobs": {"JobIsNotRunning", "JobFallsBehind", "JobDropsEvents", "JobDropsRows", "JobRowsConflict"}
    | {"JobReferenceIsStale"},
    "cluster": {"CommitsAreSlow", "NodeHasAnOldFile", "ShardsHaveNoOwner", "NodeIsNotReady"},
}


class Prometheus:
    def __init__(self, folder, servers):
        rules = RULES
        for pattern, shortcut in SHORTCUTS:
            rules = re.sub(pattern, shortcut, rules)
        (folder / "alerts.yml").write_text(rules)
        scrape = {
            "job_name": "fanwise",
            "static_configs": [{"targets": [f"127.0.0.1:{it.port}" for it in servers]}],
        }
        if isinstance(servers[0], KeyedServer):
            scrape |= {"scheme": "https", "tls_config": {"ca_file": servers[0].certificate}}
            scrape["basic_auth"] = {"username": "prometheus", "password": secret_of("prometheus")}
        timing = {"scrape_interval": "400ms", "evaluation_interval": "400ms"}
        settings = {"global": timing, "rule_files": ["alerts.yml"], "scrape_configs": [scrape]}
        (folder / "prometheus.yml").write_text(json.dumps(settings))
        self.address, self.count = f"127.0.0.1:{free_port()}", len(servers)
        flags = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=series",
            f"--web.listen-address={self.address}",
        ]
        with (folder / "prometheus.log").open("w") as log:
            self.process = subprocess.Popen([PROGRAMS / "prometheus", *flags], cwd=folder, stderr=log)

    def close(self):
        self.process.kill()
        self.process.wait()

    def query(self, expression):
        url = f"http://{self.address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        with urllib.request.urlopen(url, timeout=60) as response:
            return json.load(response)["data"]["result"]

    def catch_up(self):
        """Waits for a new scrape of every server, so that a later rise of a counter shows."""
        fresh = f"timestamp(fanwise_build_info) > {time.time()}"

        def has_scraped():
            with contextlib.suppress(OSError):
                return len(self.query(fresh)) == self.count

        eventually(has_scraped)

    def firing(self):
        return {it["metric"]["alertname"] for it in self.query('ALERTS{alertstate="firing"}')}

    @contextlib.contextmanager
    def expects(self, *alerts):
        """The alerts are quiet before the block, and fire after it."""
        self.catch_up()
        # On a busy machine a scrape may time out.
        eventually(lambda: not self.firing() & set(alerts), explain=self.firing)
        yield
        self.wait_for(*alerts)

    def wait_for(self, *alerts):
        eventually(lambda: self.firing() >= set(alerts), explain=lambda: set(alerts) - self.firing())


@pytest.fixture
def watch(tmp_path, request):
    """Starts a Prometheus. By the test's end, all alerts of the group in its name must have fired."""
    with contextlib.ExitStack() as stack:
        started = []

        def start(*servers):
            started.append(stack.enter_context(contextlib.closing(Prometheus(tmp_path, servers))))
            started[0].catch_up()
            return started[0]

        yield start
        fired = {it["metric"]["alertname"] for it in started[0].query("max_over_time(ALERTS[1h])")}
        assert fired >= FAULTS[request.node.name.rsplit("_", 1)[1]]


def test_the_rules_are_valid_and_each_has_a_fault_here():
    subprocess.run([PROGRAMS / "promtool", "check", "rules", ROOT / "examples/alerts.yml"], check=True)
    alerts = set(re.findall(r"alert: (\w+)", RULES))
    assert alerts == set().union(*FAULTS.values())
    assert all(f"`{it}`" in (ROOT / "docs/metrics.md").read_text() for it in alerts)


def test_alerts_of_a_server(tmp_path, watch):
    keys = key_entry("admin") + key_entry("prometheus", ["fanwise:GetMetrics"])
    keys += "[queues.capped]\nquota = { messages = 1 }\n"
    with KeyedServer(tmp_path, keys, days=30) as server:
        (renewed := tmp_path / "renewed").mkdir()
        write_certificate(renewed, days=3)
        trusted = tmp_path / "trusted.pem"
        trusted.write_text((tmp_path / "cert.pem").read_text() + (renewed / "cert.pem").read_text())
        server.certificate = str(trusted)
        prometheus, sqs, good = watch(server), server.client("sqs"), server.config.read_text()
        with prometheus.expects("RequestsAreRejected", "QuotaIsReached", "ReloadFailed"):
            assert code_of(server.client("sqs", "stranger").list_queues)
            assert [bool(code_of(sqs.send_message, QueueUrl="capped", MessageBody=it)) for it in "ab"] == [
                False,
                True,
            ]
            server.config.write_text("[")
            server.process.send_signal(signal.SIGHUP)
        with prometheus.expects("CertificateExpiresSoon", "AuditLogLosesLines"):
            text = good.replace('= "cert', '= "renewed/cert').replace('= "key', '= "renewed/key')
            server.config.write_text(text.replace("[server]", '[server]\naudit_log = "/dev/full"'))
            assert command(server, "reload").returncode == 0
        with prometheus.expects("ServerIsDown"):
            server.kill()


def test_alerts_of_room(tmp_path, watch):
    server = Server(tmp_path, ["--memory", "--max-connections", "40"])
    server.wrapper = ["prlimit", f"--data={256 << 20}"]
    with server, contextlib.ExitStack() as connections:
        prometheus, sqs = watch(server), server.client("sqs")
        sqs.create_queue(QueueName="q")
        with prometheus.expects("BudgetIsNearlyUsed"):
            for _ in range(28):
                connections.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        connections.close()
        with prometheus.expects("DiskIsFillingUp", "DiskIsNearlyFull", "ServerRefusesWork"):
            refusals = (code_of(sqs.send_message, QueueUrl="q", MessageBody="x" * 10**6) for _ in range(100))
            assert "ServiceUnavailable" in refusals
            found = problems(server)
            assert (found["refusing"]["resource"], found["nearly_full"]["resource"]) == ("storage", "storage")
            urllib.request.urlopen(f"{server.endpoint}/health").close()


def test_alerts_of_messages(make_server, tmp_path, watch):
    (tmp_path / "fanwise.toml").write_text(f"""
        [topics.lost]
        [queues.dead]
        [queues.failing]
        RedrivePolicy = {{ deadLetterTargetArn = "dead", maxReceiveCount = 1 }}
        [queues.work]
        VisibilityTimeout = 0
        [triggers.ship]
        queue = "work"
        url = "http://127.0.0.1:{free_port()}"
    """)
    server = make_server("--config", tmp_path / "fanwise.toml").start()
    prometheus, user, lost = watch(server), JobUser(server), "arn:aws:sns:us-east-1:000000000000:lost"
    user.sns.subscribe(TopicArn=lost, Protocol="sqs", Endpoint=lost.replace("sns", "sqs"))
    with webhook(lambda: user.sns, status=400) as (url, received):
        user.sns.subscribe(TopicArn=user.topic, Protocol="http", Endpoint=url)
        assert received.get(timeout=30) == "confirmed"
        with prometheus.expects(*FAULTS["messages"]):
            user.publish("refused by the endpoint")
            user.sns.publish(TopicArn=lost, Message="for a queue that does not exist")
            for queue in "work", "failing":
                user.sqs.send_message(QueueUrl=queue, MessageBody="x")
            eventually(
                lambda: "Messages" not in user.sqs.receive_message(QueueUrl="failing", VisibilityTimeout=0)
            )


def test_alerts_of_jobs(server, watch):
    prometheus, user = watch(server), JobUser(server)
    (server.data / "outputs").mkdir(exist_ok=True)
    with contextlib.closing(
        sqlite3.connect(server.data / "outputs/rows.db", isolation_level=None)
    ) as database:
        database.execute("CREATE TABLE keyed (id INTEGER PRIMARY KEY, n INTEGER NOT NULL) STRICT")
        database.execute("CREATE TABLE prices AS SELECT 1 AS id")
        user.run("keyed", SQLITE.format("keyed") + "\non_error = 'drop'", "SELECT id, n FROM events")
        user.run("casts", SQLITE.format("casts"), "SELECT CAST(n AS bigint) AS n FROM events")
        reference = "[references.prices]\npath = 'rows.db'\nquery = 'SELECT id FROM prices'\nrefresh = '1s'"
        query = "SELECT e.id FROM events e JOIN prices p ON e.id = p.id"
        user.apply("joins", query, reference, output=SQLITE.format("joins"))
        user.start("joins")
        user.wait("joins", lambda it: it["references"][0]["checked"])
        with prometheus.expects(*FAULTS["jobs"]):
            database.execute("DROP TABLE prices")
            user.publish("no JSON", {"id": 1, "n": 1}, {"id": 1, "n": 2}, {"id": 2, "n": "no number"})
            user.publish(*[{"id": 1, "n": 1}] * 20)
    assert problems(server)["reference_stale"]["resource"] == "joins"


def test_alerts_of_a_cluster(make_server, tmp_path, watch):
    files = [tmp_path / "a.toml", tmp_path / "b.toml"]
    with contextlib.closing(ReplicatedPostgres()) as postgres:
        postgres.make_quick()
        for file in files:
            file.write_text("[queues.q]")
        flags = ["--allow-unsafe-store", "--store", postgres.url()]
        nodes = [make_server(*flags, "--config", it).start() for it in files]
        eventually(lambda: [metric(it, "cluster_shards_owned") for it in nodes] == [8, 8])
        assert [metric(it, "cluster_nodes") for it in nodes] == [2, 2]
        prometheus, sqs = watch(*nodes), nodes[0].client("sqs")
        with prometheus.expects("NodeHasAnOldFile"):
            files[0].write_text("[queues.q]\n[queues.more]")
            assert command(nodes[0], "reload").returncode == 0

        def is_slow():
            with postgres.connect() as connection, connection.transaction():
                connection.execute("LOCK fanwise.fences")
                sending = pool.submit(sqs.send_message, QueueUrl="q", MessageBody="x")
                time.sleep(0.3)
            return sending.result() and "CommitsAreSlow" in prometheus.firing()

        with ThreadPoolExecutor() as pool:
            eventually(is_slow)
        with prometheus.expects("ShardsHaveNoOwner"):
            postgres.execute("ALTER TABLE fanwise.leases ADD CHECK (node IS NULL) NOT VALID")
            nodes[1].kill()
        assert "shards_unowned" in problems(nodes[0]) or not metric(nodes[0], "cluster_leader")
        prometheus.count = 1
        with prometheus.expects("NodeIsNotReady"):
            postgres.process.send_signal(signal.SIGQUIT)
        assert {"not_ready", "no_leader"} <= set(problems(nodes[0]))


def test_the_dashboard_asks_valid_queries_of_metrics_that_exist(tmp_path):
    dashboard = json.loads((ROOT / "examples/grafana-dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs/metrics.md").read_text()))
    assert {
        it.removesuffix("_bucket") for it in re.findall(r"fanwise_(\w+)", str(queries) + RULES)
    } <= documented
    with Server(tmp_path) as server, contextlib.closing(Prometheus(tmp_path, [server])) as prometheus:
        user = JobUser(server)
        user.sqs.create_queue(QueueName="q")
        user.run("copy", SQLITE.format("copy"))
        user.publish({"n": 1})
        assert code_of(user.sqs.get_queue_url, QueueName="missing")
        user.caught_up("copy")
        prometheus.catch_up()
        prometheus.catch_up()
        asked = [it.replace("$instance", ".*").replace("$__rate_interval", "1m") for it in queries]
        empty = [it for it in asked if not prometheus.query(it)]
    assert all(re.search("fanwise_(cluster|tls|trigger|subscription)_", it) for it in empty), empty
