"""Jobs whose node loses its database: late writes to outputs, and changes whose outcome it never hears."""

import contextlib
import json
import time
import urllib.error

import pytest
from cluster import Cluster, Link, ReplicatedPostgres
from databases import Azurite, Cosmos
from job_user import JobUser, eventually
from relay import Relay


@pytest.fixture(scope="module")
def postgres():
    with contextlib.closing(ReplicatedPostgres()) as server:
        server.make_quick()
        yield server


@pytest.fixture
def own():
    """Closes what it is given, when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda it: stack.enter_context(contextlib.closing(it))


def test_a_former_owner_replaces_no_newer_row_in_cosmos_db_or_azure_table(postgres, own, tmp_path):
    """One output of each kind is held up before it reads the row's version, and one after."""
    cosmos, azurite = own(Cosmos()), own(Azurite())
    outputs = {
        "cosmosearly": (cosmos, b"stale"),
        "cosmoslate": (cosmos, b"if-match"),
        "tableearly": (azurite, b"stale"),
        "tablelate": (azurite, b"If-Match"),
    }
    relays, environment, sections, links = [], {}, {}, {}
    for name, (database, sign) in outputs.items():
        relays.append(own(Relay((database.host, database.port), sign)))
        environment[name.upper()] = database.url(relays[-1].port)
        sections[name] = database.section(name, "k").replace("OUTPUT_URL", name.upper())
        database.prepare(name, "k")
    postgres.create("late")

    def arguments(node):
        links[node] = own(Link(postgres.port))
        return [
            "--allow-unsafe-store",
            "--store",
            postgres.url(links[node].port).removesuffix("test") + "late",
        ]

    def notes():
        return [sorted(row["note"] for row in it.rows(name)) for name, (it, _) in outputs.items()]

    with Cluster(tmp_path, arguments, 2, environment) as cluster:
        user = JobUser(cluster.nodes[0])
        user.apply("j", "\n".join(f"SELECT k, note INTO {it} FROM events" for it in outputs), **sections)
        user.start("j")
        former, successor = cluster.owner_first(user.call("/j"))
        user = JobUser(successor)
        user.publish({"k": "it's é", "note": "first"})
        user.caught_up("j")
        releases = [it.delay() for it in relays]
        user.publish({"k": "it's é", "note": "stale"})
        assert all(it.fired.wait(60) for it in relays)

        links[former].is_cut = True
        eventually(lambda: len(cluster.shares(successor).get(f"127.0.0.1:{successor.port}", [])) == 16)
        user.publish({"k": "it's é", "note": "newest"}, {"k": "other", "note": "other"})
        user.caught_up("j")
        assert notes() == [["newest", "other"]] * 4
        assert all(release() for release in releases)
        time.sleep(0.5)
        assert notes() == [["newest", "other"]] * 4


def test_a_job_follows_the_catalog_after_a_change_whose_answer_was_lost(postgres, own, make_server):
    relay = own(Relay((postgres.host, postgres.port), b"COMMIT\0"))
    user = JobUser(make_server("--allow-unsafe-store", "--store", postgres.url(relay.port)).start())
    user.sqs.create_queue(QueueName="out")

    def lose(change, *, after):
        relay.cut(after=after)
        with pytest.raises(urllib.error.HTTPError, match="503"):
            change()

    def apply(value):
        user.apply("j", f"SELECT {value} AS v FROM events", output="kind = 'queue'\nqueue = 'out'")

    def row():
        user.publish({})
        [message] = eventually(lambda: user.drain("out"))
        return message["Body"]

    lose(lambda: apply(1), after=True)
    eventually(lambda: '"j"' in json.dumps(user.call("")))
    lose(lambda: user.start("j"), after=True)
    assert row() == '{"v":1}'
    lose(lambda: user.call("/j/stop", {}), after=False)
    assert row() == '{"v":1}'
    lose(lambda: apply(2), after=True)
    eventually(lambda: "SELECT 2" in user.call("/j/source")["toml"] and row() == '{"v":2}')
    lose(lambda: user.call("/j/stop", {}), after=True)
    user.wait("j", lambda it: it["state"] == "stopped")
