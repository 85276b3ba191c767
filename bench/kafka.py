"""A windowed job on a Kafka backlog, beside a bare consumer of the same client library."""

import contextlib
import json
import sqlite3
import time
from functools import partial

from job_user import JobUser
from kafka_broker import Broker
from rig import Report, Scale, fresh_server, generator, medians, rounded, table

PARTITIONS = 8
JOB = """name = 'j'
query = '''
SELECT city, COUNT(*) AS rides, AVG(fare) AS fare FROM rides GROUP BY city, TumblingWindow(minute, 1)'''
inputs.rides = {{ kafka = 'rides', url = 'kafka://127.0.0.1:{port}' }}
outputs.output = {{ kind = 'sqlite', path = 'bench.db', table = 'windows' }}
"""


def job(port: int, records: int) -> Report:
    """Timed from `apply` until the query has taken the last record."""
    with fresh_server() as server:
        user, began = JobUser(server), time.monotonic()
        user.call("", {"toml": JOB.format(port=port)})
        user.start("j")
        user.wait("j", lambda it: it["counts"]["events"] >= records, seconds=600, pause=0.05)
        rate = records / (time.monotonic() - began)

        def has_every_window(status: Report) -> bool:
            with contextlib.closing(sqlite3.connect(server.data / "outputs/bench.db")) as database:
                return database.execute("SELECT SUM(rides) FROM windows").fetchone() == (
                    status["counts"]["events"],
                )

        user.wait("j", lambda it: it["outputs"][0]["written"])
        assert user.wait("j", has_every_window)["counts"]["events"] == records
        return {"records_per_s": rate, "peak_mib": server.peak_mib()}


def row(scale: Scale, records: int) -> list[str]:
    with contextlib.closing(Broker()) as broker:
        broker.create("rides", PARTITIONS)
        topic = ["--port", broker.port, "--topic", "rides", "--partitions", PARTITIONS, "--records", records]
        generator("kafka", *topic, "--fill-from", int((time.time() - 86_400) * 1000))
        contenders = {
            "bare": lambda: json.loads(generator("kafka", *topic)),
            "job": partial(job, broker.port, records),
        }
        found = medians(scale, contenders)
    own, bare = (found[it]["records_per_s"] for it in ("job", "bare"))
    return [
        f"{records:,}",
        rounded(own),
        rounded(bare),
        f"{own / bare:.0%}",
        f"{found['job']['peak_mib']:.0f} MiB",
    ]


def kafka(scale: Scale) -> str:
    titles = [
        "Records",
        "The job, a second",
        "A bare consumer, a second",
        "Ratio",
        "The server's peak memory",
    ]
    sizes = (500, 5000) if scale.is_quick else (500_000, 5_000_000)
    return table(titles, [row(scale, it) for it in sizes])
