"""A job's user and the database that the test's parameter `kind` names. Each database starts once."""

import uuid

import pytest
from databases import KINDS
from file_stores import STORES
from job_user import JobUser
from relay import Relay


@pytest.fixture(scope="session")
def databases():
    started = {}
    yield lambda kind: started.get(kind) or started.setdefault(kind, (KINDS | STORES)[kind]())
    for database in started.values():
        database.close()


@pytest.fixture
def database(kind, databases):
    return databases(kind)


@pytest.fixture
def relay(database):
    relay = Relay((database.host, database.port), database.commit)
    yield relay
    relay.close()


@pytest.fixture
def connect(database, make_server):
    def connect(url):
        server = make_server(environment={"OUTPUT_URL": url}).start()
        database.path = server.data / "outputs/test.db"
        return JobUser(server)

    return connect


@pytest.fixture
def user(connect, database, relay):
    return connect(database.url(relay.port))


@pytest.fixture
def table():
    return f"t{uuid.uuid4().hex[:12]}"
