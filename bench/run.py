"""Measures the tables of docs/performance.md, and prints them. Run it through scripts/bench."""

import argparse
import re
import subprocess
from collections.abc import Callable

import chart
import clustered
import fair_queue
import features
import jobs
import kafka
import larger_batches
import messaging
import outputs
import sql_kinds
from harness import BINARY, ROOT
from rig import Scale, generator

PAGE = ROOT / "docs/performance.md"


def oci(scale: Scale) -> str:
    size = ["--seconds", scale.seconds(3), "--rounds", scale.rounds]
    return generator("oci", "--fanwise", BINARY, "--folder", ROOT / "target", *size)


def triggers(scale: Scale) -> str:
    size = ["--messages", scale.count(300_000), "--rounds", scale.rounds]
    return generator("trigger", "--fanwise", BINARY, "--folder", ROOT / "target", *size)


def signatures(scale: Scale) -> str:
    size = "--rounds 1 --milliseconds 10 --connections 2 --cycles 4" if scale.is_quick else "--rounds 11"
    return generator("signing", "--fanwise", BINARY, "--folder", ROOT / "target", *size.split())


def sql(scale: Scale) -> str:
    """In an environment of its own, since Flink pins many packages."""
    command = [ROOT / "target/python/bench/bin/python3", ROOT / "bench/sql.py", BINARY]
    size = [str(scale.count(2_000_000)), str(scale.rounds)]
    return subprocess.check_output([*command, *size], text=True).strip()


TABLES: dict[str, Callable[[Scale], str]] = {
    "fan-out": messaging.fan_out,
    "latency": messaging.latency,
    "beside-redis": messaging.beside_redis,
    "slow-disk": messaging.slow_disk,
    "larger-batches": larger_batches.larger_batches,
    "shapes": messaging.shapes,
    "features": features.features,
    "encryption": messaging.encryption,
    "fair-queue": fair_queue.fair_queue,
    "sustained": messaging.sustained,
    "backlog": messaging.backlog,
    "start": messaging.start_time,
    "idle": messaging.idle,
    "triggers": triggers,
    "oci": oci,
    "filters": lambda _: generator("filters"),
    "signatures": signatures,
    "sql": sql,
    "sql-kinds": sql_kinds.sql_kinds,
    "jobs": jobs.jobs,
    "outputs": outputs.outputs,
    "kafka": kafka.kafka,
    "cluster": clustered.cluster,
    "cluster-backlog": clustered.cluster_backlog,
}


def write(name: str, table: str) -> None:
    """On the page, a table follows a comment with its name."""
    place = rf"(<!-- scripts/bench {re.escape(name)} -->\n\n)(\|.*\n)*"
    page, count = re.subn(place, lambda found: f"{found[1]}{table}\n", PAGE.read_text())
    if count != 1:
        raise SystemExit(f"{PAGE} needs one line <!-- scripts/bench {name} -->, and a blank one after it")
    PAGE.write_text(page)
    if name == "fan-out":
        PAGE.with_suffix(".svg").write_text(chart.draw(table))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"all, or some of: {', '.join(TABLES)}")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true", help="also put them on the page")
    mode.add_argument("--quick", action="store_true", help="tiny runs, whose figures mean nothing")
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"no such table: {', '.join(sorted(unknown))}")
    for name in options.tables or TABLES:
        table = TABLES[name](Scale(options.quick))
        print(f"## {name}\n\n{table}\n", flush=True)
        if options.write:
            write(name, table)


if __name__ == "__main__":
    main()
