"""Jobs that write files: each row once through kills, cuts, a failover and a restore, and their reach."""

import contextlib
import json
import random
import shutil
import sqlite3
import sys
import time
import urllib.error
from datetime import UTC, datetime, timedelta

import pytest
from cluster import Cluster, Link, ReplicatedPostgres
from conftest import free_port
from databases import KEY, PASSWORD
from file_stores import STORES, Lake, LocalFolder, duck
from job_user import JobUser, eventually
from keyed import KeyedServer, key_entry

pytest_plugins = ["output_fixtures"]

FORMATS = ["jsonl", "csv", "parquet"]
QUERY = "WITH timed AS (SELECT * FROM events TIMESTAMP BY at OVER k)\n" + "\n".join(
    f"SELECT k, n, note INTO {it} FROM timed" for it in FORMATS
)
TIME = "[time]\nlate = '5d'\nout_of_order = '0s'"
NOTE = 'a "b",\nç'
SOON = "every = '50ms'\n"


class Feed:
    """Seeded events of two keys. One key's clock is hours ahead, so that most commits have several files."""

    def __init__(self, user, seed):
        self.user, self.random, self.rows = user, random.Random(seed), []
        self.start = datetime.now(UTC) - timedelta(days=4)

    def publish(self):
        events = []
        for n in range(len(self.rows), len(self.rows) + self.random.randint(3, 10)):
            k = self.random.randrange(2)
            at = self.start + timedelta(hours=5 * k, minutes=3 * n)
            events.append({"k": k, "n": n, "note": NOTE, "at": at.isoformat()})
            self.rows.append((f"{at:%Y/%m/%d/%H}", {"k": str(k), "n": str(n), "note": NOTE}))
        self.user.publish(*events)

    def expect_in(self, lake):
        def by_number(row):
            return int(row[1]["n"])

        assert sorted(lake.rows(), key=by_number) == self.rows


def start_lakes(user, store, prefix):
    sections = {it: f"{store.section(prefix + it)}format = '{it}'\n{SOON}" for it in FORMATS}
    user.apply("j", QUERY, TIME, **sections)
    user.start("j")
    return [Lake(store, prefix + it) for it in FORMATS]


def numbers(lake):
    return [int(row["n"]) for _, row in lake.rows()]


def test_kills_leave_each_row_in_one_local_file(server):
    user = JobUser(server)
    lakes, feed = start_lakes(user, LocalFolder(server.data), "lake/"), Feed(user, 1)
    for _ in range(8):
        feed.publish()
        time.sleep(0.04 + feed.random.random() ** 2 * 0.1)
        server.kill()
        for lake in lakes:
            lake.rows()
        server.start()
    user.caught_up("j")
    for lake in lakes:
        feed.expect_in(lake)
    # Nothing unfinished gets in the way of a reader that takes every file of the format.
    everything = server.data / "outputs/lake/parquet/**/*.parquet"
    assert duck(f"SELECT count(*) AS n FROM '{everything}'") == [{"n": len(feed.rows)}]


@pytest.mark.parametrize("kind", STORES)
def test_kills_and_cuts_at_each_step_leave_each_row_in_one_object(kind, database, user, relay, table):
    lakes, feed = start_lakes(user, database, f"{table} é/"), Feed(user, kind)
    mishaps = [(step, after) for step in database.steps for after in (False, True)]
    mishaps = [(*it, kill) for it in mishaps for kill in (False, True) if kill or it[1]]
    feed.random.shuffle(mishaps)
    for relay.commit, after, kill in mishaps:
        user.caught_up("j")
        # The relay holds the request until the events are in, so that a kill cannot fail the publishing.
        published = []
        relay.cut(
            after=after, then=lambda k=kill, p=published: eventually(lambda: p) and k and user.server.kill()
        )
        feed.publish()
        published.append(True)
        assert relay.fired.wait(60)
        if kill:
            feed.random.choice(lakes).rows()
            user.server.start()
    user.caught_up("j")
    for lake in lakes:
        feed.expect_in(lake)


@pytest.mark.parametrize("kind", STORES)
def test_a_former_owners_late_commit_adds_no_row(database, relay, table, tmp_path):
    with contextlib.ExitStack() as stack:
        postgres, links = stack.enter_context(contextlib.closing(ReplicatedPostgres())), {}
        postgres.make_quick()

        def arguments(node):
            links[node] = stack.enter_context(contextlib.closing(Link(postgres.port)))
            return ["--allow-unsafe-store", "--store", postgres.url(links[node].port)]

        cluster = stack.enter_context(
            Cluster(tmp_path, arguments, 2, {"OUTPUT_URL": database.url(relay.port)})
        )
        user, lake = JobUser(cluster.nodes[0]), Lake(database, table)
        with pytest.raises(urllib.error.HTTPError) as refusal:
            user.run("j", "kind = 'files'\npath = 'lake'")
        assert "cannot write to a local folder" in refusal.value.read().decode()
        user.run("j", database.section(table) + SOON)
        former, successor = cluster.owner_first(user.call("/j"))
        user = JobUser(successor)
        user.publish({"n": 0})
        eventually(lambda: numbers(lake) == [0])
        release = relay.delay()
        user.publish({"n": 1})
        assert relay.fired.wait(60)

        links[former].is_cut = True
        eventually(lambda: len(cluster.shares(successor).get(f"127.0.0.1:{successor.port}", [])) == 16)
        user.publish({"n": 2})
        eventually(lambda: sorted(numbers(lake)) == [0, 1, 2])
        assert release()
        user.publish({"n": 3})
        eventually(lambda: 3 in numbers(lake))
        assert sorted(numbers(lake)) == [0, 1, 2, 3]
        assert user.call("/j")["state"] == "running"


def test_a_stop_and_an_edit_finish_the_files_at_once(server):
    user, store = JobUser(server), LocalFolder(server.data)
    lake, section = Lake(store, "lake"), store.section("lake") + "every = '1h'"
    user.run("j", section, "SELECT n FROM events")
    user.publish({"n": 1})
    user.wait("j", lambda it: it["outputs"][0]["pending"] == 1)
    assert numbers(lake) == []
    user.apply("j", "SELECT n * 10 AS n FROM events", output=section)
    eventually(lambda: numbers(lake) == [1])
    user.publish({"n": 2})
    user.wait("j", lambda it: it["outputs"][0]["pending"] == 1)
    user.call("/j/stop", {})
    eventually(lambda: sorted(numbers(lake)) == [1, 20])


def test_edits_may_take_an_output_to_other_folders_and_back(server):
    user, store = JobUser(server), LocalFolder(server.data)
    for n, path in enumerate("abacba"):
        user.run("j", store.section(path) + SOON)
        user.publish({"n": n})
        eventually(lambda n=n, path=path: n in numbers(Lake(store, path)), explain=lambda: user.call("/j"))
    assert [sorted(numbers(Lake(store, it))) for it in "abc"] == [[0, 2, 5], [1, 4], [3]]


def test_no_symbolic_link_leads_a_job_or_a_backup_out_of_the_outputs_folder(server, fanwise, tmp_path):
    user, store, outside = JobUser(server), LocalFolder(server.data), tmp_path / "outside"
    outside.mkdir()
    with contextlib.closing(sqlite3.connect(outside / "own.db")) as database:
        database.execute("CREATE TABLE private (n)")
    (server.data / "outputs/lake").mkdir(parents=True)
    year = f"lake/{datetime.now(UTC).year}"
    for link, target in ("far", outside), ("own.db", outside / "own.db"), (year, outside):
        (server.data / "outputs" / link).symlink_to(target)
    joined = "SELECT e.n FROM events e JOIN r ON r.n = e.n"
    for query, output, more in [
        ("SELECT * FROM events", store.section("far/lake"), ""),
        ("SELECT * FROM events", "kind = 'sqlite'\npath = 'far/new.db'\ntable = 't'", ""),
        ("SELECT * FROM events", "kind = 'sqlite'\npath = 'own.db/.'\ntable = 't'", ""),
        (joined, store.section("lake"), "[references.r]\npath = 'own.db'\nquery = 'SELECT n FROM private'"),
    ]:
        with pytest.raises(urllib.error.HTTPError) as refusal:
            user.apply("j", query, more, output=output)
        assert "is a symbolic link" in refusal.value.read().decode()
    assert fanwise("backup", tmp_path / "backup", "--endpoint", server.endpoint).returncode == 0
    assert fanwise("restore", tmp_path / "backup", "--data", tmp_path / "restored").returncode == 0
    assert not (tmp_path / "restored/outputs/own.db").exists()

    user.run("j", store.section("lake") + SOON)
    user.publish({"n": 1})
    assert f"{year} is a symbolic link" in user.waiting("j")["message"]
    assert [it.name for it in outside.iterdir()] == ["own.db"]
    (server.data / "outputs" / year).unlink()
    eventually(lambda: numbers(Lake(store, "lake")) == [1])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has prlimit")
def test_files_are_finished_early_when_memory_is_short(make_server):
    server = make_server(environment={"TOKIO_WORKER_THREADS": "2"})
    server.wrapper = ["prlimit", f"--data={256 << 20}"]
    user, store = JobUser(server.start()), LocalFolder(server.data)
    user.run("j", store.section("lake") + "every = '1h'", "SELECT n, REPLICATE(t, 50) AS t FROM events")
    user.publish(*({"n": n, "t": "x" * 1000} for n in range(400)))
    user.wait("j", lambda it: it["outputs"][0]["written"] >= 200)
    found = numbers(Lake(store, "lake"))
    assert found == list(range(len(found)))


def test_a_row_that_no_file_can_hold_is_dropped_between_its_neighbours(server):
    user, store = JobUser(server), LocalFolder(server.data)
    user.run("j", store.section("lake") + SOON + "format = 'csv'\non_error = 'drop'")
    user.publish({"n": 1}, {"x" * 2000: 2}, {"n": 3})
    eventually(lambda: numbers(Lake(store, "lake")) == [1, 3])
    assert [kind for kind, _ in user.dead_letters("j")] == ["unfit"]


def test_a_restored_job_notices_files_that_are_ahead_or_missing(server, make_server, fanwise, tmp_path):
    user = JobUser(server)
    user.run("j", LocalFolder(server.data).section("lake") + SOON)
    user.publish({"n": 1})
    user.wait("j", lambda it: it["outputs"][0]["written"] == 1)
    user.call("/j/stop", {})
    assert fanwise("backup", tmp_path / "backup", "--endpoint", server.endpoint).returncode == 0
    user.start("j")
    user.publish({"n": 2})
    user.wait("j", lambda it: it["outputs"][0]["written"] == 2)
    for has_files, cause in (True, "does not account for"), (False, "has 0 of the 1 rows"):
        restored = make_server()
        assert fanwise("restore", tmp_path / "backup", "--data", restored.data).returncode == 0
        if has_files:
            shutil.copytree(server.data / "outputs", restored.data / "outputs", dirs_exist_ok=True)
        user = JobUser(restored.start())
        user.start("j")
        assert cause in user.wait("j", lambda it: it["state"] == "failed")["last_error"]["message"]


@pytest.mark.parametrize("kind", STORES)
def test_a_wrong_key_or_bucket_shows_without_a_secret(kind, database, make_server, table):
    wrong = database.url().replace(PASSWORD, "hunter3").replace(KEY, "aHVudGVyMw==")
    user = JobUser(make_server(environment={"OUTPUT_URL": wrong, "RIGHT": database.url()}).start())
    user.run("key", database.section(table))
    assert user.waiting("key")["message"].endswith(
        "SignatureDoesNotMatch" if kind == "s3" else "AuthorizationFailure"
    )
    # SeaweedFS makes a missing bucket.
    if kind == "blob":
        user.run("bucket", database.section(table).replace("OUTPUT_URL", "RIGHT").replace("//lake", "//pond"))
        assert user.waiting("bucket")["message"].endswith("ContainerNotFound")
    assert "hunter" not in user.server.log.read_text()


@pytest.mark.parametrize("kind", ["blob"])
def test_a_shared_access_signature_serves_and_stays_secret(database, connect, relay, table):
    user = connect(database.url(relay.port, signature=True))
    relay.commit = b".progress?"
    relay.cut(after=True)
    user.run("j", database.section(table) + SOON)
    user.publish({"n": 1})
    eventually(lambda: numbers(Lake(database, table)) == [1])
    status = user.caught_up("j")
    assert status["last_error"]
    assert "sig=" not in json.dumps(status) + user.server.log.read_text()


def test_an_object_store_needs_its_own_listed_credentials_and_host(tmp_path):
    """No job is started, so nothing connects."""
    address, keys = f"127.0.0.1:{free_port()}", "AccessKeyId=a;SecretAccessKey=b"
    server = KeyedServer(
        tmp_path, key_entry("admin"), f'job_variables = ["JOB_*"]\njob_hosts = ["{address}"]'
    )
    listed = f"Endpoint=http://{address};{keys}"
    server.environment = {
        "OTHER": listed,
        "JOB_LISTED": listed,
        "JOB_UNLISTED": listed.replace("0.1:", "0.2:"),
    }
    server.environment |= {"JOB_KEYLESS": f"Endpoint=http://{address}"}
    with server:
        server.client("sns").create_topic(Name="events")
        for setting, answer in [
            ("", "needs credentials_env"),
            ("credentials_env = 'OTHER'", "--job-variables does not list OTHER"),
            ("credentials_env = 'JOB_UNLISTED'", "--job-hosts does not list 127.0.0.2"),
            ("credentials_env = 'JOB_KEYLESS'", "must look like AccessKeyId="),
            ("credentials_env = 'JOB_LISTED'", '"created"'),
        ]:
            toml = "name = 'j'\nquery = 'SELECT * FROM events'\n[inputs.events]\ntopic = 'events'\n"
            toml += f"[outputs.output]\nkind = 'files'\nurl = 's3://lake'\n{setting}"
            assert answer in server.fetch("/admin/jobs", "POST", "admin", body={"toml": toml})[1]


def test_filters_and_consumers_get_attributes_from_columns(server):
    user = JobUser(server)
    policy = {"tags": ["a"], "level": [{"numeric": [">=", 3]}]}
    for name in "filtered", "direct":
        user.sqs.create_queue(QueueName=name)
    user.sns.subscribe(
        TopicArn=user.sns.create_topic(Name="alerts")["TopicArn"],
        Protocol="sqs",
        Endpoint="arn:aws:sqs:us-east-1:000000000000:filtered",
        Attributes={"RawMessageDelivery": "true", "FilterPolicy": json.dumps(policy)},
    )
    columns = "attributes = ['tags', 'level', 'note']\non_error = 'drop'"
    user.apply(
        "j",
        "SELECT * INTO one FROM events SELECT * INTO two FROM events WHERE n = 0",
        one=f"kind = 'topic'\ntopic = 'alerts'\n{columns}",
        two=f"kind = 'queue'\nqueue = 'direct'\n{columns}",
    )
    user.start("j")
    user.publish(
        {"n": 0, "tags": ["b", "a"], "Level": 3.5, "note": True},
        {"n": 1, "tags": "a", "level": 2},
        {"n": 2, "tags": "a", "level": 3, "note": ""},
        {"n": 3, "tags": None, "level": 9},
        {"n": 4, "tags": "a", "level": 9, "note": "\x07"},
    )
    eventually(lambda: user.call("/j")["outputs"][0]["dropped"] == 1)
    user.caught_up("j")
    assert sorted(json.loads(it["Body"])["n"] for it in user.drain("filtered")) == [0, 2]
    [message] = user.drain("direct")
    assert message["MessageAttributes"] == {
        "level": {"DataType": "Number", "StringValue": "3.5"},
        "note": {"DataType": "String", "StringValue": "true"},
        "tags": {"DataType": "String.Array", "StringValue": '["b","a"]'},
    }
