"""Runs the checked load on other brokers, each on loopback in an empty folder."""

import subprocess
import tempfile
from collections.abc import Iterable

from cluster import is_listening
from harness import ROOT, free_port
from job_user import eventually
from rig import Report, load

PROGRAMS = {
    "redis": ROOT / "target/tools/redis/bin/redis-server",
    "nats": ROOT / "target/tools/nats/usr/sbin/nats-server",
}
FLAGS = {
    # Rewriting the append-only file forks, and the generator would miss the child's CPU time.
    "redis": "--bind 127.0.0.1 --appendonly yes --appendfsync always --auto-aof-rewrite-percentage 0",
    "nats": "--addr 127.0.0.1 --jetstream --store_dir .",
}


def version(name: str) -> str:
    """They print `Redis server v=8.8.0 ...` and `nats-server: v2.9.10`."""
    words = subprocess.check_output([PROGRAMS[name], "--version"], text=True).split()
    return next(word for word in words if word.startswith("v")).lstrip("v=")


def run(name: str, *options: object, wrapper: Iterable[str] = ()) -> Report:
    port = free_port()
    no_snapshots = ["--save", ""] if name == "redis" else []
    command = [*wrapper, str(PROGRAMS[name]), *FLAGS[name].split(), *no_snapshots, "--port", str(port)]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as peer,
    ):
        try:
            eventually(lambda: is_listening(port), explain=lambda: f"{name} did not start")
            return load(name, port, "--pid", peer.pid, *options)
        finally:
            peer.kill()
