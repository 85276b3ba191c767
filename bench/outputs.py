"""A job that passes a backlog of orders to each kind of output."""

import contextlib
import json
import sqlite3
from collections.abc import Callable, Iterable
from functools import partial

import duckdb
import orders
from databases import Mariadb, Mysql
from job_user import JobUser
from orders import admin, bodies_in, check, fill, subscribe, timed
from rig import MeasuredServer, Report, Scale, fresh_server, table

# An output's section of the job's file, and what reads back the ids of its rows.
Output = tuple[str, Callable[[], Iterable[int]]]


def prepare(server: MeasuredServer, mysql: Mariadb, name: str) -> dict[str, Output]:
    folder = server.data / "outputs"

    def in_sqlite() -> Iterable[int]:
        with contextlib.closing(sqlite3.connect(folder / "orders.db")) as database:
            return [it for (it,) in database.execute("SELECT id FROM orders")]

    def in_mysql() -> Iterable[int]:
        return (it["id"] for it in mysql.execute(f"SELECT id FROM {name}"))

    def in_queue(queue: str) -> Iterable[int]:
        return (json.loads(it)["id"] for it in bodies_in(server, queue))

    def files(kind: str) -> Output:
        query = f"SELECT id FROM '{folder}/{kind}/2*/**/*.{kind}'"
        section = f"kind = 'files'\npath = '{kind}'\nformat = '{kind}'"
        return section, lambda: (it for (it,) in duckdb.execute(query).fetchall())

    admin(server, "topics", {"name": "rows"})
    subscribe(server, "rows", "subscribed")
    admin(server, "queues", {"name": "direct"})
    return {
        "SQLite": ("kind = 'sqlite'\npath = 'orders.db'\ntable = 'orders'", in_sqlite),
        "MySQL": (mysql.section(name), in_mysql),
        "A topic with one queue": ("kind = 'topic'\ntopic = 'rows'", partial(in_queue, "subscribed")),
        "A queue": ("kind = 'queue'\nqueue = 'direct'", partial(in_queue, "direct")),
        "JSON Lines files": files("jsonl"),
        "CSV files": files("csv"),
        "Parquet files": files("parquet"),
    }


def run(user: JobUser, job: str) -> None:
    def is_written(status: Report) -> bool:
        """Files are finished by the stop."""
        [output] = status["outputs"]
        return not status["backlog"] and (output["kind"] == "files" or not output["pending"])

    user.start(job)
    user.wait(job, is_written, seconds=300)
    user.call(f"/{job}/stop", {})


def measure(mysql: Mariadb, name: str, bodies: list[str]) -> dict[str, Report]:
    with fresh_server(environment={"OUTPUT_URL": mysql.url()}) as server:
        user, kinds, reports = JobUser(server), prepare(server, mysql, name), {}
        for number, (section, _) in enumerate(kinds.values()):
            user.apply(f"job{number}", "SELECT * FROM events", output=section)
        fill(server, "topics/events", bodies)
        for number, (title, (_, ids)) in enumerate(kinds.items()):
            reports[title] = timed(server, bodies, partial(run, user, f"job{number}"))
            check(ids(), range(len(bodies)))
        return reports


def outputs(scale: Scale) -> str:
    # MariaDB speaks the same protocol, and starts sooner.
    with contextlib.closing(Mariadb() if scale.is_quick else Mysql()) as mysql:
        small = measure(mysql, "small", orders.make(scale, orders.SMALL, 100_000))
        large = measure(mysql, "large", orders.make(scale, orders.LARGE, 1000))
    return table(
        ["Rows into", *orders.COLUMNS],
        ([name, *orders.cells(small[name]), *orders.cells(large[name])] for name in small),
    )
