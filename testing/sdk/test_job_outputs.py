"""Jobs against real databases: exactly once through kills and cuts, and each output's own rules."""

import collections
import http.server
import json
import random
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from databases import KEY, KINDS, PASSWORD, SQL_KINDS
from job_user import JobUser, eventually
from relay import THROTTLED

pytest_plugins = ["output_fixtures"]

QUERY = """
WITH timed AS (SELECT * FROM events TIMESTAMP BY at)
SELECT k, n, note INTO keyed FROM timed
SELECT k, note INTO plain FROM timed
SELECT k, COUNT(*) AS n, AVG(n) AS mean, System.Timestamp() AS window_end INTO windows
FROM timed GROUP BY k, TumblingWindow(second, 10)
"""
TIME = "[time]\nlate = '1h'\nout_of_order = '0s'"


def in_order(rows):
    return sorted(rows, key=lambda row: json.dumps(row, default=str, sort_keys=True))


def column(database, table, name):
    return sorted(int(row[name]) for row in database.rows(table))


class Feed:
    """Seeded events, a second apart, whose keys repeat."""

    def __init__(self, user, seed):
        self.user, self.random, self.events = user, random.Random(seed), []
        self.start = datetime.now(UTC) - timedelta(minutes=30)

    def publish(self):
        batch = []
        for n in range(len(self.events), len(self.events) + self.random.randint(5, 25)):
            at = (self.start + timedelta(seconds=n)).isoformat()
            batch.append({"k": self.random.randrange(40), "n": n, "note": "é\t'\\", "at": at})
        self.events += batch
        self.user.publish(*batch)

    def kill_at_random(self):
        self.publish()
        time.sleep(self.random.random() ** 3 * 0.1)
        self.user.server.crash_and_restart()


def cut_commit(user, feed, relay, *, after, kill):
    user.caught_up("rough")
    # The relay holds the commit until the events are in, so that a kill cannot fail the publishing.
    published = []
    relay.cut(after=after, then=lambda: eventually(lambda: published) and kill and user.server.kill())
    feed.publish()
    published.append(True)
    assert relay.fired.wait(60)
    if kill:
        user.server.start()


@pytest.mark.parametrize("kind", KINDS)
def test_kills_and_cut_connections_leave_the_rows_of_an_undisturbed_run(kind, database, user, relay, table):
    keys = {"keyed": "k", "plain": None, "windows": None}
    for job in "rough", "calm":
        for output, key in keys.items():
            database.prepare(table + job + output, key)
        sections = {output: database.section(table + job + output, key) for output, key in keys.items()}
        user.apply(job, QUERY, TIME, **sections)
    user.start("rough")

    feed = Feed(user, kind)
    mishaps = [None] * 4 + [
        {"after": after, "kill": kill} for after in (False, True) for kill in (False, True)
    ] * 2
    feed.random.shuffle(mishaps)
    for mishap in mishaps:
        # SQLite has no connection; its commits are cut in the tests of fanwise-outputs.
        if mishap and kind != "sqlite":
            cut_commit(user, feed, relay, **mishap)
        else:
            feed.kill_at_random()
    rough = user.caught_up("rough")
    user.start("calm")
    calm = user.caught_up("calm")
    # Each job has tables of its own.
    renamed = [it | {"place": it["place"].replace("calm", "rough")} for it in calm["outputs"]]
    assert renamed == rough["outputs"]

    for output in keys:
        # Derived keys name their job.
        rough, calm = (
            json.loads(json.dumps(database.rows(table + job + output), default=str).replace(job, ""))
            for job in ("rough", "calm")
        )
        assert len(calm) > 20
        assert in_order(rough) == in_order(calm)
    assert column(database, table + "roughplain", "k") == sorted(it["k"] for it in feed.events)
    if not database.upserts:
        letters = [json.loads(it["Body"])["n"] for it in user.drain("rough-dead-letters")]
        assert sorted(letters + column(database, table + "roughkeyed", "n")) == list(range(len(feed.events)))
    winners = {it["k"]: it["n"] for it in (feed.events if database.upserts else reversed(feed.events))}
    assert column(database, table + "roughkeyed", "n") == sorted(winners.values())
    assert {row["note"] for row in database.rows(table + "roughplain")} == {"é\t'\\"}


def test_kills_leave_each_row_once_in_a_queue_and_behind_a_topic(server):
    user = JobUser(server)
    attributes = {"direct.fifo": {"FifoQueue": "true"}, "subscribed": {}}
    for name in attributes:
        user.sqs.create_queue(QueueName=name, Attributes=attributes[name])
    user.sns.subscribe(
        TopicArn=user.sns.create_topic(Name="results")["TopicArn"],
        Protocol="sqs",
        Endpoint="arn:aws:sqs:us-east-1:000000000000:subscribed",
        Attributes={"RawMessageDelivery": "true"},
    )
    query = "SELECT n INTO one FROM events SELECT n INTO two FROM events"
    user.apply(
        "j", query, one="kind = 'queue'\nqueue = 'direct.fifo'", two="kind = 'topic'\ntopic = 'results'"
    )
    user.start("j")
    feed = Feed(user, 1)
    for _ in range(8):
        feed.kill_at_random()
    user.caught_up("j")
    direct, subscribed = ([json.loads(it["Body"])["n"] for it in user.drain(name)] for name in attributes)
    assert direct == sorted(subscribed) == list(range(len(feed.events)))


@pytest.mark.parametrize("kind", SQL_KINDS)
def test_a_replay_does_not_trip_over_the_unique_key(database, user, table):
    database.prepare(table, "k")
    user.run("j", database.section(table))
    for k in 1, 2:
        # The first event is checkpointed at once, and the second only after a second.
        user.publish({"k": k})
        user.caught_up("j")
    user.server.crash_and_restart()
    user.publish({"k": 3})
    status = user.caught_up("j")
    assert column(database, table, "k") == [1, 2, 3]
    assert (status["state"], status["outputs"][0]["duplicates"]) == ("running", 0)


@pytest.mark.parametrize("kind", ["postgres"])
def test_a_failed_commit_shows_and_its_row_lands_once(database, user, table):
    database.execute(f"""
        CREATE TABLE {table} (k bigint); CREATE SEQUENCE {table}_commits;
        CREATE FUNCTION {table}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('{table}_commits') = 1 THEN RAISE 'the disk hiccuped' USING ERRCODE = 'io_error';
            END IF; RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER fail AFTER INSERT ON {table} INITIALLY DEFERRED
            FOR EACH ROW WHEN (NEW.k = 2) EXECUTE FUNCTION {table}()""")
    user.run("j", database.section(table) + "\non_error = 'drop'")
    user.publish({"k": 1}, {"k": 2})
    assert "the disk hiccuped" in user.wait("j", lambda it: it["last_error"])["last_error"]["message"]
    user.server.crash_and_restart()
    user.caught_up("j")
    assert column(database, table, "k") == [1, 2]


@pytest.mark.parametrize("kind", ["postgres"])
def test_a_row_that_a_trigger_or_a_change_of_the_table_refuses_is_dropped(database, user, table):
    user.run("j", database.section(table) + "\non_error = 'drop'")
    user.publish({"xmin": 1}, {"k": 1})
    user.caught_up("j")
    database.execute(f"""
        CREATE VIEW {table}_view AS SELECT k FROM {table};
        CREATE FUNCTION {table}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not 2'; END $$;
        CREATE TRIGGER refuse BEFORE INSERT ON {table}
            FOR EACH ROW WHEN (NEW.k = 2) EXECUTE FUNCTION {table}()""")
    user.publish({"k": 2}, {"k": 2.5}, {"k": 3, "ctid": 1}, {"k": 4})
    assert user.caught_up("j")["outputs"][0]["dropped"] == 4
    assert column(database, table, "k") == [1, 4]


@pytest.mark.parametrize("kind", ["postgres"])
def test_an_unreadable_system_certificate_leaves_the_others_trusted(database, make_server, table):
    environment = {
        "OUTPUT_URL": f"{database.url().replace('127.0.0.1', 'localhost')}?sslmode=require",
        "SSL_CERT_FILE": str(database.folder / "ca.pem"),
        "SSL_CERT_DIR": str(database.folder / "missing"),
    }
    user = JobUser(make_server(environment=environment).start())
    user.run("j", database.section(table))
    user.publish({"k": 1})
    user.caught_up("j")
    assert column(database, table, "k") == [1]


@pytest.mark.parametrize("kind", ["azure-table", "cosmos"])
def test_a_row_without_its_key_is_named_and_then_waits_or_is_dropped(database, user, table):
    for policy in "retry", "drop":
        database.prepare(table + policy, "k")
        user.run(policy, database.section(table + policy, "k") + f"\non_error = '{policy}'")
    user.publish({"k": 1, "n": 1}, {"n": 2}, {"k": "it's é", "n": 3})
    error = user.waiting("retry")
    assert (error["row"], error["message"]) == (
        '{"n":2}',
        'output output: the key column "k" is missing or null',
    )
    assert column(database, table + "retry", "n") == [1]
    assert user.caught_up("drop")["outputs"][0]["dropped"] == 1
    assert column(database, table + "drop", "n") == [1, 3]


@pytest.mark.parametrize("kind", SQL_KINDS)
def test_rows_that_the_table_refuses_are_dropped_and_none_is_bent(kind, database, user, table):
    database.execute(f"CREATE TABLE {table} (k INT NOT NULL, note VARCHAR(3) DEFAULT 'def', CHECK (k < 100))")
    user.run("j", database.section(table) + "\non_error = 'drop'")
    unfit = [{"k": None}, {"k": 100}, {"k": 5, "other": 1}, {}]
    if kind != "sqlite":
        unfit += [{"k": 6, "note": "too long"}, {"k": 7.5}, {"k": "eight"}]
    user.publish({"K": 1, "note": "a"}, {"k": 2}, *unfit, {"k": "3", "note": None})
    user.caught_up("j")
    assert in_order(database.rows(table)) == [
        {"k": 1, "note": "a"},
        {"k": 2, "note": "def"},
        {"k": 3, "note": None},
    ]
    assert in_order(json.loads(it["Body"]) for it in user.drain("j-dead-letters")) == in_order(unfit)


@pytest.mark.parametrize("kind", SQL_KINDS)
def test_a_created_table_follows_its_rows_and_keeps_names_and_values_as_text(database, user, table):
    name, text = "a\"`]'; DROP --", "'); DROP TABLE x; --\n\\N😀"
    user.run("j", database.section(table))
    user.publish(
        {"n": 1, "price": 10, "later": None, name: text},
        {"n": 2, "price": 10.5, "later": 7, "big": 2**62 + 1},
        {"n": 3, "price": 11, "tags": {"a": [1]}, name: 5},
    )
    user.caught_up("j")
    rows = sorted(database.rows(table), key=lambda row: row["n"])
    tags = rows[2].pop("tags")
    assert (json.loads(tags) if isinstance(tags, str) else tags) == {"a": [1]}
    assert rows == [
        {"n": 1, "price": 10, "later": None, name: text, "big": None, "tags": None},
        {"n": 2, "price": 10.5, "later": 7, name: None, "big": 2**62 + 1, "tags": None},
        {"n": 3, "price": 11, "later": None, name: "5", "big": None},
    ]


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "mysql"])
def test_datetimes_are_stored_in_utc(database, user, table):
    user.run("j", database.section(table), "SELECT CAST(at AS datetime) AS at FROM events")
    user.publish({"at": "2026-03-02T10:00:00.123456+01:00"})
    user.caught_up("j")
    at = database.rows(table)[0]["at"]
    assert at.replace(tzinfo=at.tzinfo or UTC) == datetime(2026, 3, 2, 9, 0, 0, 123456, UTC)


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "mysql"])
@pytest.mark.parametrize(
    ("host", "option", "is_trusted"),
    [
        ("localhost", "sslrootcert", True),
        ("127.0.0.1", "sslrootcert", False),
        ("localhost", "sslmode", False),
    ],
)
def test_tls_needs_a_known_authority_and_the_right_name(database, connect, table, host, option, is_trusted):
    value = {"sslrootcert": database.folder / "ca.pem", "sslmode": "require"}[option]
    user = connect(f"{database.url().replace('127.0.0.1', host)}?{option}={value}")
    user.run("j", database.section(table))
    user.publish({"k": 1})
    if is_trusted:
        user.caught_up("j")
        assert column(database, table, "k") == [1]
    else:
        assert "certificate" in user.waiting("j")["message"]


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "mysql", "azure-table"])
def test_a_wrong_secret_drops_no_row_and_is_never_shown(database, connect, table):
    wrong = "d3Jvbmcgc2VjcmV0"
    user = connect(database.url().replace(PASSWORD, wrong).replace(KEY, wrong))
    user.run("j", database.section(table) + "\non_error = 'drop'")
    user.publish({"k": 1})
    user.waiting("j")
    assert wrong not in json.dumps([user.call(""), user.call("/j/source")]) + user.server.log.read_text()
    user.server.environment["OUTPUT_URL"] = database.url()
    user.server.crash_and_restart()
    user.caught_up("j")
    assert column(database, table, "k") == [1]


@pytest.mark.parametrize(
    ("kind", "header"), [("cosmos", b"x-ms-retry-after-ms: 1000"), ("azure-table", b"Retry-After: 1")]
)
def test_throttling_is_obeyed(database, user, relay, table, header):
    database.prepare(table)
    user.run("j", database.section(table))
    relay.cut(after=True, answer=THROTTLED % header)
    began = time.monotonic()
    user.publish({"k": 1})
    assert "429" in user.caught_up("j")["last_error"]["message"]
    assert time.monotonic() - began >= 1
    assert column(database, table, "k") == [1]


@pytest.mark.parametrize("kind", ["azure-table"])
def test_a_partition_of_more_than_one_batch_arrives_whole(database, user, table):
    user.apply("j", "SELECT 'p' AS PartitionKey, n AS RowKey, n FROM events", output=database.section(table))
    user.publish(*({"n": n} for n in range(250)))
    user.start("j")
    assert user.caught_up("j")["last_error"] is None
    assert column(database, table, "RowKey") == list(range(250))


@pytest.mark.parametrize("kind", ["cosmos"])
def test_a_column_called_id_merges_documents_only_if_named_and_is_never_dropped(database, user, table):
    for job, setting in {"none": "", "own": "\nid = 'id'", "other": "\nkey = ['n']"}.items():
        database.prepare(table + job)
        user.run(job, database.section(table + job) + setting)
    user.publish({"k": "a", "id": 7, "n": 1}, {"k": "a", "id": 7, "n": 2, "row_id": "x", "_ts": 5})
    found = {}
    for job in "none", "own", "other":
        user.caught_up(job)
        found[job] = sorted(database.rows(table + job), key=lambda it: it["n"])
    assert found["own"] == [{"id": "7", "k": "a", "n": 2, "row_id": "x", "row__ts": 5}]
    assert [it.pop("id") for it in found["other"]] == ["1", "2"]
    assert len({it.pop("id") for it in found["none"]}) == 2
    kept = [{"k": "a", "row_id": 7, "n": 1}, {"k": "a", "row_row_id": 7, "n": 2, "row_id": "x", "row__ts": 5}]
    assert found["none"] == found["other"] == kept


@pytest.mark.parametrize("kind", ["cosmos"])
def test_a_throttled_batch_goes_on_from_the_throttled_row(database, connect, table):
    """A container with a key of two levels, which takes a hundred documents and then asks for a pause."""
    requests, lock = [], threading.Lock()

    class Container(http.server.BaseHTTPRequestHandler):
        def answer(self, status, body):
            self.send_response(status)
            self.send_header("x-ms-retry-after-ms", "300")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_GET(self):
            knows_levels = self.headers["x-ms-version"] >= "2020-07-15"
            key = {"paths": ["/tenant", "/k"], "kind": "MultiHash", "version": 2}
            self.answer(200 if knows_levels else 400, {"partitionKey": key})

        def do_POST(self):
            k = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["k"]
            with lock:
                status = 429 if k == "100" and "100" not in dict(requests) else 201
                requests.append((k, json.loads(self.headers["x-ms-documentdb-partitionkey"])))
            self.answer(status, {})

        def log_message(self, *_):
            pass

    http.server.ThreadingHTTPServer.request_queue_size = 64
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Container) as container:
        threading.Thread(target=container.serve_forever, daemon=True).start()
        user = connect(database.url(container.server_port))
        user.apply("j", "SELECT 't' AS tenant, k FROM events", output=database.section(table))
        user.publish(*({"k": k} for k in range(150)))
        user.start("j")
        assert "429" in user.caught_up("j")["last_error"]["message"]
        container.shutdown()
    sent = collections.Counter(int(k) for k, _ in requests)
    assert [sent[k] for k in range(101)] == [1] * 100 + [2]
    assert set(sent) == set(range(150))
    assert all(partition == ["t", k] for k, partition in requests)


@pytest.mark.parametrize("kind", ["azure-table"])
def test_an_azure_table_keeps_long_numbers_and_is_not_created_twice(database, user, table):
    user.run("j", database.section(table, "k"))
    user.publish('{"k": 1, "short": 0.5, "long": 12345678901234567.89}')
    user.caught_up("j")
    assert [(it["short"], it["long"]) for it in database.rows(table)] == [(0.5, "12345678901234567.89")]
    database.call(f"/account/Tables('{table}')", method="DELETE")
    user.publish({"k": 2})
    assert "is gone" in user.waiting("j")["message"]
    database.call("/account/Tables", {"TableName": table})
    user.caught_up("j")
    assert column(database, table, "k") == [2]
