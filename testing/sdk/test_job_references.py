"""Reference data from SQL queries and from large files."""

import contextlib
import json
import random
import time
import urllib.error
from datetime import UTC, datetime

import pytest
from cluster import Cluster, ReplicatedPostgres
from job_user import JobUser, eventually
from kafka_broker import Broker
from kafka_peers import PARTITIONS, KafkaUser, Topic
from output_fixtures import connect, database, databases, table

__all__ = ["connect", "database", "databases", "table"]

JOIN = "SELECT e.n, p.price FROM events e JOIN prices p ON e.product = p.product"
TO_QUEUE = "kind = 'queue'\nqueue = 'out'"


def section(kind, query, refresh="refresh = '1s'"):
    place = "path = 'test.db'" if kind == "sqlite" else "url_env = 'OUTPUT_URL'"
    return f"[references.prices]\n{place}\nquery = '''{query}'''\n{refresh}"


class Shop:
    """Sells one numbered item after another, and collects the job's rows."""

    def __init__(self, user):
        self.user, self.sent, self.rows = user, 0, []
        user.sqs.create_queue(QueueName="out")

    def collect(self, count):
        def has_enough():
            self.rows += [tuple(json.loads(it["Body"]).values()) for it in self.user.drain("out")]
            return len(self.rows) >= count

        eventually(has_enough, explain=lambda: self.user.call("/j"))
        return sorted(self.rows)

    def sell(self):
        self.user.publish({"n": self.sent, "product": "pads"})
        self.sent += 1
        return self.collect(self.sent)[-1][1]


@pytest.fixture
def user(connect, database):
    return connect(database.url())


@pytest.fixture
def prices(user, database, table):
    database.execute(f"CREATE TABLE {table} (product VARCHAR(8), price INT)")
    database.execute(f"INSERT INTO {table} VALUES ('pads', 0)")
    return table


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_replay_joins_each_event_with_the_version_that_it_had(user, database, kind, prices):
    shop, chance = Shop(user), random.Random(1)
    user.apply("j", JOIN, section(kind, f"SELECT product, price FROM {prices};"), output=TO_QUEUE)
    user.start("j")
    since = datetime.now(UTC).isoformat()
    assert shop.sell() == 0
    for price in 1, 2, 3:
        database.execute(f"UPDATE {prices} SET price = {price}")
        if price != 2:
            time.sleep(chance.random())
            user.server.crash_and_restart()
        eventually(lambda price=price: shop.sell() == price)
    rows = shop.collect(shop.sent)
    assert [n for n, _ in rows] == list(range(shop.sent))
    database.execute(f"UPDATE {prices} SET price = 4")
    changed = user.call("/j")["references"][0]["changed"]
    user.wait("j", lambda it: it["references"][0]["changed"] != changed)
    user.call("/j/start", {"from": since})
    assert shop.collect(2 * shop.sent) == sorted(rows * 2)
    trial = user.call("/sql", {"job": "j", "query": JOIN.replace("e.n, ", "")}, "/admin")
    assert trial["outputs"][0]["rows"][0] == {"price": 4}


@pytest.mark.parametrize("kind", ["sqlite"])
def test_a_failed_refresh_keeps_the_last_version_and_shows(user, database, kind, prices, fanwise):
    shop, query = Shop(user), f"CREATE TABLE prices (product nvarchar(max), price bigint); {JOIN}"
    database.execute(f"ALTER TABLE {prices} RENAME TO away")
    user.apply("j", query, section(kind, f"SELECT * FROM {prices}"), output=TO_QUEUE)
    user.start("j")
    assert "reference prices cannot be read: no such table" in user.waiting("j")["message"]
    database.execute(f"ALTER TABLE away RENAME TO {prices}")
    assert shop.sell() == 0
    for change, cause in [
        (f"UPDATE {prices} SET price = 'much'", "row 1 of reference data prices"),
        (f"DROP TABLE {prices}", "no such table"),
    ]:
        database.execute(change)
        status = user.wait("j", lambda it, cause=cause: cause in str(it["references"][0]["error"]))
        assert (status["state"], status["references"][0]["rows"], shop.sell()) == ("running", 1, 0)
    assert (
        "its last version stays" in fanwise("job", "status", "j", "--endpoint", user.server.endpoint).stdout
    )
    user.server.crash_and_restart()
    assert shop.sell() == 0
    database.execute(f"CREATE TABLE {prices} AS SELECT 'pads' AS product, 7 AS price")
    eventually(lambda: shop.sell() == 7)
    user.wait("j", lambda it: not it["references"][0]["error"])


TYPED = {
    "sqlite": ("1.5, x'ff', '2026-03-02T09:00:00Z', json('[1]')", "[1]"),
    "postgres": ("1.50::numeric, '/w=='::text, '2026-03-02 10:00+01'::timestamptz, '[1]'::jsonb", [1]),
    "mariadb": ("1.50, x'ff', TIMESTAMP '2026-03-02 09:00:00', '[1]'", "[1]"),
}


@pytest.mark.parametrize("kind", TYPED)
def test_columns_keep_their_types_and_a_query_can_change_nothing(user, database, kind, prices):
    shop, (values, document) = Shop(user), TYPED[kind]
    columns = ", ".join(f"{value} AS {name}" for value, name in zip(values.split(", "), "abcd", strict=True))
    query = """SELECT p.a * 2 AS a, p.b, CAST(p.c AS datetime) AS c, p.d, p.e, p.f
               FROM events e JOIN prices p ON e.product = p.product"""
    select = f"SELECT product, {columns}, NULL AS e, 'é\"' AS f FROM {prices} -- all"
    user.apply("j", query, section(kind, select, ""), output=TO_QUEUE)
    user.start("j")
    shop.sell()
    assert shop.rows == [(3, "/w==", "2026-03-02T09:00:00.0000000Z", document, None, 'é"')]
    for change in f"DELETE FROM {prices} RETURNING product", f"DROP TABLE {prices}":
        user.apply("j", query, section(kind, change), output=TO_QUEUE)
        user.wait("j", lambda it: it["references"][0]["error"])
    assert len(database.rows(prices)) == 1


def test_a_large_file_is_sent_in_parts_and_outlasts_crashes_and_edits(server, fanwise, tmp_path):
    user = JobUser(server)
    shop, toml = Shop(user), f"name = 'j'\nquery = '{JOIN}'\n[outputs.output]\n{TO_QUEUE}"
    (tmp_path / "j.toml").write_text(
        f"{toml}\n[inputs.events]\ntopic = 'events'\n[references.prices]\nfile = 'p.csv'"
    )

    def apply(price):
        others = "".join(f"{n},0,{'x' * 600}\n" for n in range(10_000))
        (tmp_path / "p.csv").write_text(f"product,price,note\n{others}pads,{price},\n")
        return fanwise("job", "apply", tmp_path / "j.toml", "--endpoint", server.endpoint).stdout

    assert "created" in apply(1) and "unchanged" in apply(1)
    user.start("j")
    assert shop.sell() == 1
    server.crash_and_restart()
    assert shop.sell() == 1
    first = user.call("/j/source")
    assert "updated" in apply(2)
    eventually(lambda: shop.sell() == 2)
    # The first file went with its revision, and a part of one is not taken for the whole.
    for cause in "does not have the file p.csv", "only a part of it":
        with pytest.raises(urllib.error.HTTPError) as refusal:
            user.call("", first)
        assert cause in refusal.value.read().decode()
        user.call("/j/files", {"digest": first["stored"]["p.csv"], "part": 0, "rows": "{}\n"})
    assert shop.sell() == 2


def test_kafka_and_a_reference_query_go_on_after_a_failover(tmp_path):
    with contextlib.closing(ReplicatedPostgres()) as postgres, contextlib.closing(Broker()) as broker:
        postgres.make_quick()
        postgres.execute("CREATE TABLE prices AS SELECT 'pads' AS product, 1 AS price")
        topic, flags = Topic(broker), ["--allow-unsafe-store", "--store", postgres.url()]
        with Cluster(tmp_path, lambda _: flags, 2, {"OUTPUT_URL": postgres.url()}) as cluster:
            user, sent = KafkaUser(cluster.nodes[0], topic.url), []

            def sell():
                for partition in range(PARTITIONS):
                    sent.append(len(sent))
                    topic.send(partition, [{"n": sent[-1], "product": "pads"}])

            def price():
                sell()
                return user.rows("j", len(sent))[-1]["price"]

            since = datetime.now(UTC).isoformat()
            user.run("j", JOIN.replace("events", "rides"), more=section("postgres", "TABLE prices"))
            owner, successor = cluster.owner_first(user.call("/j"))
            user = KafkaUser(successor, topic.url)
            assert price() == 1
            sell()
            owner.kill()
            sell()
            postgres.execute("UPDATE prices SET price = 2")
            eventually(lambda: len(cluster.shares().get(f"127.0.0.1:{successor.port}", [])) == 16)
            eventually(lambda: price() == 2)
            assert user.numbers("j", len(sent)) == sent
            rows = user.rows("j", len(sent))
            user.taken.clear()
            user.call("/j/start", {"from": since})
            assert user.rows("j", len(sent)) == rows
