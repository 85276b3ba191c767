"""The servers that jobs write to, each started on loopback, and a way to read each back."""

import base64
import contextlib
import email.utils
import hmac
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import tempfile
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import psycopg
import pymysql
import pytds
from conftest import ROOT, free_port
from job_user import eventually

PASSWORD = "hunter2"
KEY = base64.b64encode(b"a key for tests").decode()
NODE_PROGRAMS = ROOT / "testing/outputs/node_modules/.bin"
MYSQL_SERVER = ROOT / "target/tools/mysql/bin/mysqld"
SQLSERVER_URL = os.environ.get("FANWISE_TEST_SQLSERVER_URL")


class Database:
    """`url(port)` goes in the variable OUTPUT_URL, and `section(table)` in a job's file."""

    host = "127.0.0.1"
    stop_signal = signal.SIGKILL
    commit = b"COMMIT"
    upserts = False
    user = None

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="fanwise-test-"))
        self.process = None
        if self.user:
            shutil.chown(self.folder, self.user)

    def run(self, *command):
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, capture_output=True)

    def spawn(self, *command, probe, environment=None):
        with (self.folder / "log").open("w") as log:
            environment = os.environ | (environment or {})
            self.process = subprocess.Popen(
                command, user=self.user, cwd=self.folder, env=environment, stdout=log, stderr=log
            )

        def is_up():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            with contextlib.suppress(OSError, psycopg.OperationalError, pymysql.OperationalError):
                probe()
                return True

        eventually(is_up, seconds=120)

    def close(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait()
        shutil.rmtree(self.folder)

    def make_certificates(self):
        """An authority, and the certificate that it gives to localhost."""
        new = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        self.run(*new, "-subj", "/CN=authority", "-keyout", "ca.key", "-out", "ca.pem")
        self.run(
            *new,
            *["-subj", "/CN=localhost", "-keyout", "server.key", "-out", "server.pem"],
            *["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=DNS:localhost"],
            *["-addext", "basicConstraints=CA:FALSE"],
        )


class Sql(Database):
    def url(self, port=None):
        return f"{self.kind}://test:{PASSWORD}@127.0.0.1:{port or self.port}/test"

    def section(self, table, key=None):
        return f"kind = '{self.kind}'\nurl_env = 'OUTPUT_URL'\ntable = '{table}'"

    def execute(self, statement):
        with contextlib.closing(self.connect()) as connection:
            cursor = connection.cursor()
            cursor.execute(statement)
            names = [column[0] for column in cursor.description or []]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()] if names else []

    def prepare(self, table, key=None):
        """A table without a key is left for the job to create."""
        if key:
            self.execute(f"CREATE TABLE {table} ({key} BIGINT PRIMARY KEY, n BIGINT, note VARCHAR(8))")

    def rows(self, table):
        return self.execute(f"SELECT * FROM {table}")


class Sqlite(Sql):
    kind = "sqlite"
    path = None

    def section(self, table, key=None):
        return f"kind = 'sqlite'\npath = 'test.db'\ntable = '{table}'"

    def connect(self):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        return sqlite3.connect(self.path, isolation_level=None, timeout=30)


class Postgres(Sql):
    kind = "postgres"
    stop_signal = signal.SIGQUIT
    user = "nobody" if os.geteuid() == 0 else None

    def __init__(self, *settings):
        super().__init__()
        chosen = os.environ.get("FANWISE_TEST_POSTGRES_BIN")
        found = shutil.which("initdb", path=chosen) or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        programs = Path(found).resolve().parent
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        options = ["-U", "test", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        self.run(programs / "initdb", "-D", "data", *options)
        self.make_certificates()
        self.spawn(
            *[programs / "postgres", "-D", "data", "-h", self.host, "-p", str(self.port), "-k", ""],
            *["--ssl=on", "--ssl_cert_file=../server.pem", "--ssl_key_file=../server.key", *settings],
            probe=lambda: self.connect("postgres").close(),
        )
        with self.connect("postgres") as connection:
            connection.execute("CREATE DATABASE test")

    def connect(self, name="test", port=None):
        url = self.url(port).removesuffix("test") + name
        return psycopg.connect(url, autocommit=True, sslmode="disable", prepare_threshold=None)


class PgBouncer(Postgres):
    """PostgreSQL behind a pooler that gives each transaction the next of a few connections."""

    # It has no handler for SIGQUIT, which a shell's background jobs ignore.
    stop_signal = signal.SIGKILL

    def __init__(self):
        Database.__init__(self)
        self.server = Postgres()
        (self.folder / "users").write_text("".join(f'"{it}" "{PASSWORD}"\n' for it in ["test", "writer"]))
        (self.folder / "pool.ini").write_text(
            f"[databases]\ntest = host={self.host} port={self.server.port}\n"
            f"[pgbouncer]\nlisten_addr = {self.host}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\nserver_round_robin = 1\n"
        )
        self.spawn(shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "pool.ini", probe=self.fill_pool)

    def fill_pool(self):
        with contextlib.ExitStack() as stack:
            for _ in range(3):
                stack.enter_context(self.connect()).execute("BEGIN")

    def close(self):
        super().close()
        self.server.close()


class Mariadb(Sql):
    kind = "mysql"

    def install(self, options):
        """Makes the data folder, and gives the server's command line."""
        self.run("mariadb-install-db", *options, "--skip-test-db")
        return [shutil.which("mariadbd") or "/usr/sbin/mariadbd", *options]

    def __init__(self):
        super().__init__()
        options = ["--no-defaults", f"--datadir={self.folder}/data"] + ["--user=root"] * (os.geteuid() == 0)
        command = self.install(options)
        self.make_certificates()
        (self.folder / "init.sql").write_text(
            "CREATE DATABASE test CHARACTER SET utf8mb4;\n"
            f"CREATE USER test@'%' IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO test@'%' WITH GRANT OPTION;\n"
        )
        files = {
            "socket": "socket",
            "init-file": "init.sql",
            "ssl-cert": "server.pem",
            "ssl-key": "server.key",
        }
        self.spawn(
            *[*command, "--skip-name-resolve"],
            *[f"--bind-address={self.host}", f"--port={self.port}", "--sql-mode="],
            *[f"--{option}={self.folder / name}" for option, name in files.items()],
            probe=lambda: self.connect().close(),
        )

    def connect(self):
        account = {"user": "test", "password": PASSWORD, "database": "test"}
        return pymysql.connect(host=self.host, port=self.port, autocommit=True, ssl_disabled=True, **account)


class Mysql(Mariadb):
    def install(self, options):
        self.run(MYSQL_SERVER, *options, "--initialize-insecure", "--innodb-flush-method=nosync")
        return [MYSQL_SERVER, *options, "--mysqlx=OFF", "--performance-schema=OFF"]


class SqlServer(Sql):
    """An empty database on a server of the tester's own, which must allow connections without TLS."""

    kind = "sqlserver"
    commit = "COMMIT".encode("utf-16-le")

    def __init__(self):
        super().__init__()
        self.parts = urllib.parse.urlsplit(SQLSERVER_URL)
        self.host, self.port = self.parts.hostname, self.parts.port or 1433

    def url(self, port=None):
        address = f"127.0.0.1:{port}" if port else f"{self.host}:{self.port}"
        return f"sqlserver://{self.parts.username}:{self.parts.password}@{address}{self.parts.path}?sslmode=disable"

    def connect(self):
        user, password, name = map(
            urllib.parse.unquote, [self.parts.username, self.parts.password, self.parts.path[1:]]
        )
        return pytds.connect(self.host, name, user, password, port=self.port, autocommit=True)


class Azure(Database):
    upserts = True

    def call(self, path, body=None, method=None):
        data, method = body and json.dumps(body).encode(), method or ("POST" if body else "GET")
        headers = {"Content-Type": "application/json"} | self.headers(method, path)
        request = urllib.request.Request(
            f"http://{self.host}:{self.port}{path}", data, headers, method=method
        )
        with urllib.request.urlopen(request, timeout=30) as response:
            return json.loads(response.read() or "null")


class Cosmos(Azure):
    kind = "cosmos"
    commit = b"x-ms-documentdb-is-upsert"

    def __init__(self):
        super().__init__()
        command = [
            NODE_PROGRAMS / "cosmosdb-server",
            "--host",
            self.host,
            "--port",
            str(self.port),
            "--no-ssl",
        ]
        self.spawn(*command, probe=lambda: self.call("/dbs", {"id": "test"}))

    def headers(self, method, path):
        return {"x-ms-max-item-count": "10000"}

    def url(self, port=None):
        return f"AccountEndpoint=http://127.0.0.1:{port or self.port}/;AccountKey={KEY};"

    def section(self, table, key=None):
        keys = f"\nid = '{key}'" if key else ""
        return f"kind = 'cosmos'\nurl_env = 'OUTPUT_URL'\ndatabase = 'test'\ncontainer = '{table}'{keys}"

    def prepare(self, table, key=None):
        self.call("/dbs/test/colls", {"id": table, "partitionKey": {"paths": ["/k"], "kind": "Hash"}})

    def rows(self, table):
        documents = self.call(f"/dbs/test/colls/{table}/docs")["Documents"]
        return [{name: value for name, value in it.items() if name[0] != "_"} for it in documents]


class Azurite(Azure):
    kind = "azure-table"
    commit = b"/$batch"

    def __init__(self):
        super().__init__()
        self.spawn(
            *[NODE_PROGRAMS / "azurite-table", "--tableHost", self.host, "--tablePort", str(self.port)],
            *["--inMemoryPersistence", "--disableTelemetry", "--silent"],
            environment={"AZURITE_ACCOUNTS": f"account:{KEY}"},
            probe=lambda: self.call("/account/Tables"),
        )

    def headers(self, method, path):
        date = email.utils.formatdate(usegmt=True)
        signed = f"{method}\n\napplication/json\n{date}\n/account{path}".encode()
        signature = base64.b64encode(hmac.digest(base64.b64decode(KEY), signed, "sha256")).decode()
        return {
            "Authorization": f"SharedKey account:{signature}",
            "Accept": "application/json;odata=nometadata",
            "x-ms-date": date,
            "x-ms-version": "2019-02-02",
        }

    def url(self, port=None):
        return (
            f"AccountName=account;AccountKey={KEY};TableEndpoint=http://127.0.0.1:{port or self.port}/account"
        )

    def section(self, table, key=None):
        keys = f"\npartition_key = '{key}'\nrow_key = '{key}'" if key else ""
        return f"kind = 'azure-table'\nurl_env = 'OUTPUT_URL'\ntable = '{table}'{keys}"

    def prepare(self, table, key=None):
        """The job creates it."""

    def rows(self, table):
        entities = self.call(f"/account/{table}()")["value"]
        return [
            {name: it[name] for name in it if name != "Timestamp" and "odata" not in name} for it in entities
        ]


KINDS = {
    "sqlite": Sqlite,
    "postgres": Postgres,
    "pgbouncer": PgBouncer,
    "mariadb": Mariadb,
    "mysql": Mysql,
    "cosmos": Cosmos,
    "azure-table": Azurite,
} | ({"sqlserver": SqlServer} if SQLSERVER_URL else {})
SQL_KINDS = [kind for kind, database in KINDS.items() if issubclass(database, Sql)]
