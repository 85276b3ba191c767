"""The SQL Server output and reference queries against a scripted peer.

It shows what is sent and how answers are taken, not that a real server agrees. SQLFluff's T-SQL parser
reads each statement.
"""

import copy
import json
import re
import struct
import subprocess

import pytest
import sqlfluff
import tds_peer as tds
from job_user import JobUser, eventually

SECTION = "kind = 'sqlserver'\nurl_env = 'OUTPUT_URL'\ntable = 'dbo.t'\non_error = 'drop'"
TYPES = {
    "k": "int",
    "v": "varchar",
    "price": "decimal",
    "ratio": "float",
    "at": "datetime2",
    "id": "uniqueidentifier",
}
VIOLATION = (
    "Violation of PRIMARY KEY constraint '{}'. Cannot insert duplicate key in object 'dbo.{}'. "
    "The duplicate key value is (1)."
)


class Script:
    """A table `t` whose primary key is the identity column `k`. Its trigger acts on some values of `v`."""

    def __init__(self, exists=True, risk=""):
        self.tables, self.risk = {"t": dict(TYPES)} if exists else {}, risk
        self.state, self.begun, self.saved = {"rows": {}, "progress": None}, None, None
        self.statements, self.types, self.before_insert = [], {}, b""

    def __call__(self, sql, parameters):
        self.statements.append(sql)
        values = [value for _, value in parameters]
        if "FROM sys." in sql:
            return tds.result(self.describe(sql, re.sub(r"\[dbo\]\.|[\[\]]", "", values[0])))
        if "CREATE TABLE" in sql or sql.startswith("ALTER"):
            name = re.search(r"TABLE \[dbo\]\.\[(\w+)\]", sql)[1]
            columns = re.findall(r"\[(\w+)\] ([A-Z]{3,}2?)\b(?! COLUMN| \[)", sql) or [("run_id", "nvarchar")]
            self.tables.setdefault(name, {}).update({column: it.lower() for column, it in columns})
            return tds.done()
        if "fanwise_progress" in sql:
            return self.progress(sql, values)
        return self.rows(sql, parameters) if parameters else self.control(sql)

    def describe(self, sql, table):
        if "FROM sys.columns" in sql:
            return [
                [name, it, "Latin1_General_CI_AS" * (it == "varchar"), -1, 38, 18, 0, int(name == "k"), 0]
                for name, it in self.tables.get(table, {}).items()
            ]
        if "FROM sys.indexes" in sql:
            return [["dbo.t", "pk", 1, 0, "k"]] * (table == "t")
        if "sys.extended_properties" in sql:
            return [["U", "" if self.tables[table] == TYPES else "Created by fanwise", 0, self.risk]]
        return [[name] for name in self.tables]

    def progress(self, sql, values):
        stored = self.state["progress"]
        if sql.startswith("SELECT"):
            return tds.result([stored] if stored else [])
        if sql.startswith("INSERT"):
            self.state["progress"] = [0, 0]
        elif len(values) == 5:
            assert stored[0] == values[4] and self.begun
            self.state["progress"] = values[:2]
        return tds.done(1)

    def control(self, sql):
        if sql == "BEGIN TRANSACTION":
            self.begun = copy.deepcopy(self.state)
        elif sql.startswith("SAVE"):
            self.saved = copy.deepcopy(self.state)
        elif "XACT_STATE" in sql and self.begun:
            self.state = copy.deepcopy(self.saved)
            return tds.result([["kept"]])
        elif sql == "COMMIT" or "ROLLBACK" in sql:
            self.state, self.begun = (self.state if sql == "COMMIT" else self.begun or self.state), None
        return tds.done()

    def rows(self, sql, parameters):
        assert self.begun, "a row was sent outside a transaction"
        if derived := re.search(r"AS r \(n, (.*?)\)", sql):
            names = [list(self.tables["t"])[int(it[1:])] for it in derived[1].split(", ")]
        else:
            names = re.findall(r"\[(\w+)\]", re.search(r"\((.*?)\) VALUES", sql)[1])
        for at, (kind, _) in enumerate(parameters):
            self.types.setdefault(names[at % len(names)], set()).add(kind)
        values, stored = [value for _, value in parameters], self.state["rows"]
        rows = [dict(zip(names, values[at:], strict=False)) for at in range(0, len(values), len(names))]
        if sql.startswith("SELECT N'found'"):
            return tds.result([["found"] for it in rows if max(it["v"] or " ") > "ÿ"])
        if sql.startswith("SELECT"):
            found = [(stored.get(it["k"]), it) for it in rows]
            same = "same" if "'same'" in sql else "other"
            return tds.result(
                [[old and (same if old | it == old else "other") or "nothing"] for old, it in found]
            )
        for row in rows:
            if sql.startswith("UPDATE"):
                stored[row["k"]] |= row
            elif row.get("v") == "throws":
                self.state, self.begun = self.begun, None
                return tds.error(50_000, "the trigger says no")
            elif row.get("v") == "audited" or row["k"] in stored:
                return tds.error(
                    2627, VIOLATION.format(*("pk", "t") if row["k"] in stored else ("pk2", "audit"))
                )
            else:
                assert sql.startswith("SET IDENTITY_INSERT [dbo].[t] ON; INSERT")
                stored[row["k"]] = row
        answer, self.before_insert = self.before_insert + tds.done(len(rows)), b""
        return answer

    def values(self, column="v"):
        return {k: row.get(column) for k, row in self.state["rows"].items()}


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Two that are self-signed and name no host, like the one that SQL Server makes for itself."""
    folder = tmp_path_factory.mktemp("certificates")
    files = [(folder / f"{name}.pem", folder / f"{name}.key") for name in ("own", "other")]
    for certificate, key in files:
        command = [
            "openssl",
            "req",
            "-x509",
            "-nodes",
            "-newkey",
            "rsa:2048",
            "-subj",
            "/CN=SSL_Self_Signed_Fallback",
        ]
        subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return files


@pytest.fixture
def write(make_server):
    def write(peer, *events, options="", settings=""):
        url = f"sqlserver://sa:hunter2@127.0.0.1:{peer.port}/shop{options}"
        user = JobUser(make_server(environment={"OUTPUT_URL": url}).start())
        user.apply("j", "SELECT * FROM events", output=f"{SECTION}\n{settings}")
        user.publish(*events)
        user.start("j")
        return user

    return write


@pytest.fixture(scope="module")
def parse():
    """Parses each shape of statement once."""
    seen = set()

    def parse(script):
        for statement in script.statements:
            statement = re.sub(r"(\), \((\d+, )?@P\d+(, @P\d+)*)+", "", statement)
            if statement not in seen:
                seen.add(statement)
                sqlfluff.parse(statement + "\n", dialect="tsql")

    with pytest.raises(sqlfluff.api.APIParsingError):
        sqlfluff.parse("INSERT INTO t (a) VALUES (1) ON CONFLICT DO NOTHING\n", dialect="tsql")
    return parse


@pytest.mark.parametrize("is_pinned", [False, True])
def test_the_login_is_always_encrypted_and_a_pinned_certificate_is_trusted(certificates, write, is_pinned):
    with tds.Peer(certificates[0], script := Script()) as peer:
        options = f"?sslrootcert={certificates[0][0]}" * is_pinned
        write(peer, {"k": 1, "v": "é" * 20_000}, options=options).caught_up("j")
    assert peer.logins == [tds.Login("127.0.0.1", "hunter2", True, statements_are_encrypted=is_pinned)]
    assert script.values() == {1: "é" * 20_000}


@pytest.mark.parametrize(
    ("options", "offers_encryption", "cause"),
    [
        ("?sslrootcert={other}", True, "certificate"),
        ("?sslmode=verify-full", True, "certificate"),
        ("?sslmode=disable", False, "offers no encryption"),
    ],
)
def test_no_password_goes_to_a_stranger_or_in_the_clear(
    certificates, write, options, offers_encryption, cause
):
    with tds.Peer(certificates[0], Script(), offers_encryption) as peer:
        user = write(peer, {"k": 1}, options=options.format(other=certificates[1][0]))
        assert cause in user.waiting("j")["message"]
    assert peer.logins == []


def test_a_redirect_keeps_the_instance_name(certificates, write):
    with (
        tds.Peer(certificates[0], script := Script()) as node,
        tds.Peer(certificates[0], None, redirect_to=("127.0.0.1\\b1f2", node.port)) as gateway,
    ):
        write(gateway, {"k": 1}).caught_up("j")
    assert [it.server for it in node.logins] == ["127.0.0.1\\b1f2"]
    assert script.values() == {1: None}


def test_an_answer_with_a_sql_variant_does_no_harm(certificates, write):
    with tds.Peer(certificates[0], script := Script()) as peer:
        script.before_insert = tds.variant_result()
        assert write(peer, {"k": 1, "v": "a"}).caught_up("j")["last_error"] is None
    assert script.values() == {1: "a"}


def test_each_column_is_sent_in_one_type(certificates, write, parse):
    events = [
        '{"k": 1, "v": 5, "price": 12345678901234567.89, "ratio": 1, "at": "2026-03-02", "id": "a"}',
        {"k": "2", "v": "x", "price": 2, "ratio": 0.5, "at": None, "id": 7},
        {"k": 3.0, "v": None, "price": 1e-7, "ratio": None, "id": None},
        {"k": 4, "v": True, "price": "4.10"},
    ]
    with tds.Peer(certificates[0], script := Script()) as peer:
        write(peer, *events, events[0]).caught_up("j")
    others = {"k": {"bigint"}, "ratio": {"float"}, "at": {"datetime2"}}
    assert script.types == dict.fromkeys(TYPES, {"nvarchar"}) | others
    assert script.values("price") == {1: "12345678901234567.89", 2: "2", 3: "0.0000001", 4: "4.10"}
    parse(script)


def test_duplicates_conflicts_and_unfit_rows_are_told_apart(certificates, write, parse):
    rows = [(1, "a"), (1, "a"), (1, "b"), (2, "é"), (3, "throws"), (4, "audited"), (5, "😀"), (6, "z")]
    with tds.Peer(certificates[0], script := Script()) as peer:
        user = write(peer, *({"k": k, "v": v} for k, v in rows))
        assert user.caught_up("j")["outputs"][0]["duplicates"] == 1
    assert (script.values(), script.state["progress"]) == ({1: "a", 2: "é", 6: "z"}, [8, 1])
    letters = {json.loads(body)["v"]: kind for kind, body in user.dead_letters("j")}
    assert letters == {"b": "conflict"} | dict.fromkeys(["throws", "audited", "😀"], "unfit")
    parse(script)


def test_a_created_table_follows_its_rows_and_is_updated_by_its_key(certificates, write, parse):
    events = [{"k": "a", "v": 1}, {"k": "b", "v": 2}, {"k": "a", "v": 3}, {"k": "b", "v": 2.5, "on": True}]
    with tds.Peer(certificates[0], script := Script(exists=False)) as peer:
        write(peer, *events, settings="on_conflict = 'update'\nkey = ['k']").caught_up("j")
    assert script.tables["t"] == {"k": "nvarchar", "v": "float", "on": "bit"}
    assert script.values() == {"a": 3, "b": 2.5}
    assert any("PRIMARY KEY ([k])" in it for it in script.statements)
    parse(script)


def test_a_database_with_delayed_durability_is_refused(certificates, write):
    with tds.Peer(
        certificates[0], script := Script(risk="the database has DELAYED_DURABILITY = FORCED")
    ) as peer:
        assert "FORCED, so rows could be lost" in write(peer, {"k": 1}).waiting("j")["message"]
    assert script.values() == {}


def test_a_reference_query_keeps_its_types_is_rolled_back_and_no_half_result_is_used(
    certificates, make_server
):
    columns = {
        "product": struct.pack("<BH", tds.NVARCHAR, 16) + tds.COLLATION,
        "stock": bytes([tds.INTEGER, 4]),
        "price": bytes([0x6A, 5, 9, 2]),
        "fee": bytes([0x6E, 8]),
        "is_new": bytes([0x68, 1]),
        "since": bytes([0x28]),
    }

    def rows(cents):
        price, day = struct.pack("<BI", cents > 0, abs(cents)), (719_163).to_bytes(3, "little")
        return tds.typed_result(columns, [["pads é", b"", price, struct.pack("<iI", 0, 12_500), b"\1", day]])

    statements, answers = [], [rows(-50) + tds.done(1)]

    def answer(sql, _):
        statements.append(sql)
        return answers[-1] if "FROM prices" in sql else tds.done()

    def sell():
        user.publish({"product": "pads é"})
        return json.loads(eventually(lambda: user.drain("out"), explain=lambda: user.call("/j"))[0]["Body"])

    with tds.Peer(certificates[0], answer) as peer:
        user = JobUser(
            make_server(environment={"SHOP": f"sqlserver://sa:hunter2@127.0.0.1:{peer.port}/shop"}).start()
        )
        user.sqs.create_queue(QueueName="out")
        reference = "[references.p]\nurl_env = 'SHOP'\nquery = 'SELECT * FROM prices;'\nrefresh = '1s'"
        query = "SELECT p.* FROM events e JOIN p ON e.product = p.product"
        user.apply("j", query, reference, output="kind = 'queue'\nqueue = 'out'")
        user.start("j")
        first = dict(zip(columns, ["pads é", None, -0.5, 1.25, True, "1970-01-02"], strict=True))
        assert sell() == first
        at = statements.index("SELECT * FROM prices")
        assert "BEGIN TRANSACTION" in statements[at - 1] and "ROLLBACK" in statements[at + 1]
        for tokens, cause in (
            (rows(1) + tds.error(8134, "Divide by zero"), "Divide by"),
            (tds.done(3), "must be a query"),
        ):
            answers.append(tokens)
            user.wait("j", lambda it, cause=cause: cause in json.dumps(it["references"]))
            assert sell() == first
        answers.append(rows(250) + tds.done(1))
        eventually(lambda: sell() == first | {"price": 2.5})
