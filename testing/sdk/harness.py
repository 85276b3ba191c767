"""Starts `fanwise serve` on loopback, for the Python tests and the benchmarks.

As a program, it runs a command against a fresh server, filling in `{endpoint}`.
"""

import os
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import boto3
from botocore.config import Config

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("FANWISE_BINARY", ROOT / "target/debug/fanwise"))

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def free_port() -> int:
    """A port that a server can bind, and that the system gives to no other test for a minute."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            # The end that closes first keeps its port in TIME_WAIT.
            listener.accept()[0].close()
        return address[1]


class Endpoint:
    """A server or a balancer that the AWS SDK can call."""

    endpoint: str

    def client(self, service: str, region: str = "us-east-1", access_key: str = "test", **config: Any) -> Any:
        return boto3.client(
            service,
            endpoint_url=self.endpoint,
            region_name=region,
            aws_access_key_id=access_key,
            aws_secret_access_key="test",
            config=Config(retries={"total_max_attempts": 1}, **config),
        )


class Server(Endpoint):
    """One `fanwise serve` that keeps its folder and port across restarts. `with` starts and kills it."""

    poll_seconds = 0.01

    def __init__(
        self,
        folder: Path,
        arguments: Iterable[str | Path] = (),
        environment: dict[str, str] | None = None,
        binary: Path = BINARY,
    ) -> None:
        self.binary = binary
        self.data = folder / "data"
        self.log = folder / "server.log"
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.arguments = list(arguments)
        self.environment = environment or {}
        # A program such as prlimit, to run the server under.
        self.wrapper: list[str] = []
        self.process: Any = None
        self.trust: ssl.SSLContext | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> Self:
        storage: list[Any] = [] if {"--memory", "--store"} & set(self.arguments) else ["--data", self.data]
        command = [self.binary, "serve", *storage, "--listen", f"127.0.0.1:{self.port}", *self.arguments]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*self.wrapper, *command], stdout=log, stderr=log, env=os.environ | self.environment
            )
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                with urllib.request.urlopen(f"{self.endpoint}/health", timeout=5, context=self.trust):
                    return self
            except OSError:
                time.sleep(self.poll_seconds)
        self.kill()
        raise AssertionError(f"the server did not start:\n{self.log.read_text()}")

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Returns the exit status."""
        self.process.send_signal(how)
        return self.process.wait(timeout=60)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def crash_and_restart(self) -> None:
        self.kill()
        self.start()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Server(Path(scratch)) as server:
        outcome = subprocess.run([it.replace("{endpoint}", server.endpoint) for it in sys.argv[1:]])
    sys.exit(outcome.returncode)
