"""A windowed job on a Kafka backlog, beside kcat, which is librdkafka's consumer with nothing around it."""

import contextlib
import random
import re
import sqlite3
import subprocess
import time
from functools import partial

from confluent_kafka import Producer
from harness import ROOT
from job_user import JobUser
from kafka_broker import Broker
from rig import Report, Scale, fresh_server, medians, rounded, table

KCAT = ROOT / "target/tools/kcat/bin/kcat"
PARTITIONS = 8
# Records a second that no job reaches.
RATE_MAX = 4_000_000
JOB = """name = 'j'
query = '''
SELECT city, COUNT(*) AS rides, AVG(fare) AS fare FROM rides GROUP BY city, TumblingWindow(minute, 1)'''
inputs.rides = {{ kafka = 'rides', url = 'kafka://127.0.0.1:{port}' }}
outputs.output = {{ kind = 'sqlite', path = 'bench.db', table = 'windows' }}
"""


def fill(port: int, records: int) -> None:
    """Yesterday's rides, a millisecond apart."""
    producer = Producer(
        {
            "bootstrap.servers": f"127.0.0.1:{port}",
            "compression.type": "lz4",
            "batch.size": 65536,
            "linger.ms": 1000,
        }
    )
    chance, first = random.Random(1), int((time.time() - 86_400) * 1000)
    for number in range(records):
        city, fare, rider = chance.randrange(100), chance.randrange(10_000) / 100, chance.getrandbits(128)
        ride = f'"id":{number},"city":"city-{city}","fare":{fare:.2f},"rider":"{rider:032x}"'
        value = f'{{{ride},"step":"finished","currency":"EUR"}}'
        producer.produce("rides", value, f"city-{city}", city % PARTITIONS, timestamp=first + number)
        if number % 50_000 == 49_999 or number == records - 1:
            producer.flush(60)


def bare(port: int, records: int) -> Report:
    """Timed until it has reached every partition's end. It prints no record."""
    # By default it would pause for a second whenever its queue is full, and wait half a second at the end.
    settings = ["-Xfetch.queue.backoff.ms=5", "-Xfetch.wait.max.ms=5", "-Xcheck.crcs=true"]
    command = [
        str(KCAT),
        "-C",
        "-b",
        f"127.0.0.1:{port}",
        "-t",
        "rides",
        "-o",
        "0",
        "-e",
        "-f",
        "",
        *settings,
    ]
    began, read = time.monotonic(), 0
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as consumer:
        for line in consumer.stderr or []:
            read += sum(map(int, re.findall(r"Reached end of topic .* at offset (\d+)", line)))
            if read == records:
                return {"records_per_s": records / (time.monotonic() - began)}
    raise SystemExit(f"kcat read {read} of {records} records")


def job(port: int, records: int) -> Report:
    """Timed from `apply` until the query has taken the last record."""
    with fresh_server() as server:
        user, began = JobUser(server), time.monotonic()
        user.call("", {"toml": JOB.format(port=port)})
        user.start("j")

        def is_done(status: Report) -> bool:
            """Asks seldom while much is left, since asking takes processor time from the job."""
            left: int = records - status["counts"]["events"]
            time.sleep(max(left, 0) / RATE_MAX)
            return left <= 0

        user.wait("j", is_done, seconds=600, pause=0.005)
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
        fill(broker.port, records)
        contenders = {"bare": partial(bare, broker.port, records), "job": partial(job, broker.port, records)}
        found = medians(scale, contenders)
    own, peer = (found[it]["records_per_s"] for it in ("job", "bare"))
    return [
        f"{records:,}",
        rounded(own),
        rounded(peer),
        f"{own / peer:.0%}",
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
