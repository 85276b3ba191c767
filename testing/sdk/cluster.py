"""Nodes on PostgreSQL behind a round-robin balancer, with links that can be cut.

As a program, it runs a command against three fresh nodes, filling in `{endpoint}` and `{store}`.
"""

import contextlib
import functools
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from databases import PASSWORD, Database, Postgres
from harness import BINARY, Endpoint, Server, free_port
from job_user import eventually

# `shutdown-sessions` frees the clients of a frozen node. It also cuts the requests that a stopping node is
# finishing, so a few calls fail in a rolling restart.
BALANCER = """
defaults
  mode http
  option abortonclose
  option redispatch 1
  timeout connect 1s
  timeout client 300s
  timeout server 300s
listen fanwise
  bind 127.0.0.1:{port}
  balance roundrobin
  option httpchk GET /health
  default-server check inter 500ms fall 2 rise 1 on-marked-down shutdown-sessions
"""

POOLER = """
[databases]
* = host=127.0.0.1 port={target}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = plain
auth_file = users
pool_mode = transaction
server_round_robin = 1
server_login_retry = 0.2
max_client_conn = 500
client_tls_sslmode = allow
client_tls_cert_file = {files}/server.pem
client_tls_key_file = {files}/server.key
server_tls_sslmode = prefer
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def has_made(process, accepted):
    """Whether the process holds the other end of a connection on this machine."""
    ends = [f"0100007F:{it[1]:04X}" for it in (accepted.getpeername(), accepted.getsockname())]
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    names = {f"socket:[{row[9]}]" for row in rows if row[1:3] == ends}
    return any(it.resolve().name in names for it in Path(f"/proc/{process.pid}/fd").iterdir())


class Link:
    """Forwards a port. While it is cut, bytes are held up and nobody is told, as behind a dead switch."""

    def __init__(self, target):
        self.target, self.is_cut = target, False
        # A process whose connections alone are cut.
        self.barred = None
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.is_cut, self.barred = False, None
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._forward, args=[self.listener.accept()[0]], daemon=True).start()

    def _forward(self, near):
        is_made_by = functools.cache(lambda process: process and has_made(process, near))

        def hold_up():
            while self.is_cut or is_made_by(self.barred):
                time.sleep(0.05)

        with contextlib.suppress(OSError), near, contextlib.ExitStack() as stack:
            hold_up()
            far = stack.enter_context(socket.create_connection(("127.0.0.1", self.target)))
            for end in near, far:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for source in select.select([near, far], [], [])[0]:
                    hold_up()
                    if not (data := source.recv(1 << 18)):
                        return
                    (far if source is near else near).sendall(data)


class Pooler(Database):
    """PgBouncer in front of one port of a server, with that server's certificate."""

    user = Postgres.user

    def __init__(self, server, port):
        super().__init__()
        (self.folder / "users").write_text(f'"test" "{PASSWORD}"\n')
        (self.folder / "pool.ini").write_text(POOLER.format(port=self.port, target=port, files=server.folder))
        program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
        self.spawn(
            program, "pool.ini", probe=lambda: socket.create_connection((self.host, self.port)).close()
        )


class ReplicatedPostgres(Postgres):
    """A server that can be restarted, and replaced by a synchronous standby.

    With FANWISE_TEST_PGBOUNCER set, `port` and `standby_port` are poolers', which only `connect` passes by.
    """

    # The ports of the server and of its standby.
    own_ports = None

    def __init__(self):
        super().__init__()
        self.command, self.standby, self.poolers = self.process.args, None, []
        self.own_ports = [self.port, free_port()]
        if os.environ.get("FANWISE_TEST_PGBOUNCER"):
            self.poolers = [Pooler(self, it) for it in self.own_ports]
        self.port, self.standby_port = [it.port for it in self.poolers] or self.own_ports

    def connect(self, name="test"):
        return super().connect(name, self.own_ports and self.own_ports[0])

    def create(self, name):
        self.execute(f"CREATE DATABASE {name}")
        return self.url().removesuffix("test") + name

    def make_quick(self):
        """Syncs would make outages depend on the disk, and SCRAM is slow in a debug build."""
        rules = self.folder / "data/pg_hba.conf"
        rules.write_text(rules.read_text().replace("scram-sha-256", "password"))
        self.execute("ALTER SYSTEM SET fsync = off")
        self.execute("SELECT pg_reload_conf()")

    def restart(self, how):
        self.process.send_signal(how)
        self.process.wait()
        self.spawn(*self.command, probe=lambda: self.connect().close())

    def add_standby(self):
        programs = Path(self.command[0]).parent
        self.run(
            programs / "pg_basebackup",
            "-d",
            self.url(self.own_ports[0]),
            "-D",
            "standby",
            "-R",
            "-c",
            "fast",
            "-N",
        )
        command = [self.command[0], "-D", "standby", "-h", self.host, "-p", str(self.own_ports[1]), "-k", ""]
        command.append("--wal_retrieve_retry_interval=100ms")
        self.standby = subprocess.Popen(command, user=self.user, cwd=self.folder, stderr=subprocess.DEVNULL)
        self.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
        self.execute("SELECT pg_reload_conf()")
        eventually(self.is_synchronous)

    def is_synchronous(self):
        return self.execute("SELECT sync_state FROM pg_stat_replication") == [{"sync_state": "sync"}]

    def fail_over(self):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        self.process, self.port, self.standby = self.standby, self.standby_port, None
        del self.own_ports[0]
        self.execute("SELECT pg_promote()")

    def close(self):
        for pooler in self.poolers:
            pooler.close()
        if self.standby:
            self.standby.send_signal(signal.SIGQUIT)
            self.standby.wait()
        super().close()


class Cluster(Endpoint):
    """`arguments(node)` gives each node's flags."""

    def __init__(self, folder, arguments, count=3, environment=None, binary=BINARY):
        self.nodes, self.balancer, self.port = [], None, free_port()
        self.endpoint, self.folder = f"http://127.0.0.1:{self.port}", folder
        for number in range(count):
            (folder / f"node{number}").mkdir()
            node = Server(folder / f"node{number}", environment=environment, binary=binary)
            node.arguments = [*arguments(node), "--base-url", self.endpoint]
            self.nodes.append(node)

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.callback(self.__exit__)
            for node in self.nodes:
                node.start()
            servers = "".join(f"  server n{it.port} 127.0.0.1:{it.port}\n" for it in self.nodes)
            (self.folder / "haproxy.cfg").write_text(BALANCER.format(port=self.port) + servers)
            program = shutil.which("haproxy") or "/usr/sbin/haproxy"
            command = [program, "-db", "-q", "-n", "2000", "-f", self.folder / "haproxy.cfg"]
            self.balancer = subprocess.Popen(command)
            eventually(lambda: is_listening(self.port))
            self.wait_until_even()
            undo.pop_all()
        return self

    def __exit__(self, *_):
        for process in [self.balancer, *(node.process for node in self.nodes)]:
            if process:
                process.kill()
                process.wait()

    def status(self, *options, like=None):
        """It reaches the databases as the node `like` does, or else as the last."""
        flags = (like or self.nodes[-1]).arguments
        stores = [f"--store={flags[at + 1]}" for at, flag in enumerate(flags) if flag == "--store"]
        command = [self.nodes[-1].binary, "cluster", "status", *stores, *options]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    def shares(self, like=None):
        """The shards that each address holds."""
        status = self.status("--json", like=like).stdout
        return {it["address"]: it["shards"] for it in json.loads(status)["nodes"]} if status else {}

    def member_ids(self):
        return {it["id"] for it in json.loads(self.status("--json").stdout)["nodes"]}

    def owner_first(self, job):
        """The nodes, starting with the one that runs the job whose status this is."""
        return sorted(self.nodes, key=lambda it: f"127.0.0.1:{it.port}" != job["node"])

    def wait_until_even(self):
        def is_even():
            counts = [len(it) for it in self.shares().values()]
            return len(counts) == len(self.nodes) and sum(counts) == 16 and max(counts) - min(counts) <= 1

        eventually(is_even, explain=self.logs)

    def logs(self):
        return "\n".join(node.log.read_text() for node in self.nodes)


def main():
    with (
        contextlib.closing(Postgres()) as postgres,
        tempfile.TemporaryDirectory() as folder,
        Cluster(Path(folder), lambda _: ["--store", postgres.url()]) as cluster,
    ):
        command = [it.replace("{store}", postgres.url()) for it in sys.argv[1:]]
        outcome = subprocess.run([it.replace("{endpoint}", cluster.endpoint) for it in command])
        if outcome.returncode:
            print(cluster.logs(), file=sys.stderr)
    sys.exit(outcome.returncode)


if __name__ == "__main__":
    main()
