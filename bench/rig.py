"""What the benchmarks share: their settings, a measured server, the load generator, and Markdown tables."""

import contextlib
import http.client
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import BINARY, Server

GENERATOR = BINARY.with_name("fanwise-bench")
RATE = "deliveries_per_s"
MIB = 2**20

Report = dict[str, Any]


@dataclass(frozen=True)
class Scale:
    """A quick run only shows that the benchmarks work."""

    is_quick: bool

    @property
    def rounds(self) -> int:
        return 1 if self.is_quick else 3

    def seconds(self, full: int) -> int:
        return 1 if self.is_quick else full

    def count(self, full: int) -> int:
        return full // 500 if self.is_quick else full


def table(titles: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    head = list(titles)
    lines = ["| " + " | ".join(cells) + " |" for cells in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def rounded(number: float) -> str:
    """To three digits, since runs differ by more than that."""
    return f"{float(f'{number:.3g}'):,.0f}"


def medians(
    scale: Scale, contenders: dict[str, Callable[[], Report]], count: int = 0, worst: Container[str] = ()
) -> dict[str, Report]:
    """The median of each figure, or the largest of those in `worst`.

    The contenders take turns, so that a slow minute falls on all of them.
    """
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(count or scale.rounds)]
    return {
        name: {
            field: (max if field in worst else statistics.median)([each[name][field] for each in rounds])
            for field, value in rounds[0][name].items()
            if type(value) in (int, float)
        }
        for name in contenders
    }


def generator(*arguments: object) -> str:
    """The output of `fanwise-bench`, which fails if a message is lost, repeated, corrupt or out of order."""
    run = subprocess.run([GENERATOR, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    if run.returncode != 0:
        raise SystemExit(f"The load failed: {run.stdout}")
    return run.stdout.strip()


def load(protocol: str, port: int, *options: object) -> Report:
    return json.loads(generator("load", protocol, "--target", f"127.0.0.1:{port}", *options))


def cpu_seconds(pid: int | str) -> float:
    """Of a process with its threads, and of its children, living or not."""
    with contextlib.suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children))
    return 0


class MeasuredServer(Server):
    """Calls it without an SDK, which would be slower than the server."""

    poll_seconds = 0.001
    start_seconds = 0.0

    def start(self) -> "MeasuredServer":
        began = time.perf_counter()
        super().start()
        self.start_seconds = time.perf_counter() - began
        self.connection = http.client.HTTPConnection("127.0.0.1", self.port)
        return self

    def request(self, path: str, body: str | None = None, headers: dict[str, str] | None = None) -> str:
        self.connection.request("GET" if body is None else "POST", path, body, headers or {})
        response = self.connection.getresponse()
        text = response.read().decode()
        if response.status != 200:
            raise SystemExit(f"{path} answered {response.status}: {text}")
        return text

    def sqs(self, action: str, **parameters: object) -> Any:
        headers = {"X-Amz-Target": f"AmazonSQS.{action}", "Content-Type": "application/x-amz-json-1.0"}
        return json.loads(self.request("/", json.dumps(parameters), headers))

    def sns(self, form: str) -> str:
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return self.request("/", f"Version=2010-03-31&{form}", headers)

    def depth(self, queue: str) -> int:
        name = "ApproximateNumberOfMessages"
        return int(self.sqs("GetQueueAttributes", QueueUrl=queue, AttributeNames=[name])["Attributes"][name])

    def load(self, *options: object) -> Report:
        return load("sns", self.port, "--pid", self.process.pid, *options)

    def metric(self, name: str) -> float:
        """The sum over all labels."""
        lines = self.request("/metrics").splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"fanwise_{name}"))

    def memory_mib(self, field: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) / 1024

    def peak_mib(self) -> float:
        return self.memory_mib("VmHWM")

    def disk_mib(self) -> float:
        sizes = []
        for path in self.data.rglob("*"):
            with contextlib.suppress(FileNotFoundError):
                sizes.append(path.stat().st_blocks * 512)
        return sum(sizes) / MIB


@contextlib.contextmanager
def fresh_server(*flags: str | Path, environment: dict[str, str] | None = None) -> Iterator[MeasuredServer]:
    with tempfile.TemporaryDirectory() as folder, MeasuredServer(Path(folder), flags, environment) as server:
        yield server
