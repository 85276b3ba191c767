"""Jobs against other people's tables: keys, triggers, types, grants and accidents."""

import contextlib
import json
from datetime import date
from decimal import Decimal
from types import SimpleNamespace

import pytest
from databases import PASSWORD, SQL_KINDS, Postgres
from job_user import JobUser, eventually

pytest_plugins = ["output_fixtures"]

POSTGRES, MYSQL = ["postgres", "pgbouncer"], ["mariadb", "mysql"]
SERVERS = ["postgres", *MYSQL]
KEYED = "CREATE TABLE $t (k INT PRIMARY KEY, v VARCHAR(20))"


def on(*kinds):
    return pytest.mark.parametrize("kind", kinds)


@pytest.fixture
def user(connect, database):
    return connect(database.url())


@pytest.fixture
def sql(database, table):
    """Runs statements in which $t stands for the table, and gives the last one's rows as tuples."""

    def run(*statements):
        answers = [database.execute(it.replace("$t", table)) for it in statements]
        return [tuple(row.values()) for row in answers[-1]]

    return run


@pytest.fixture
def write(user, database, table):
    """Has a job write the events as one batch, dropping unfit ones, and says what became of them."""

    def write(*events, settings="", job="j", user=user):
        section = f"{database.section(table)}\non_error = 'drop'\n{settings}"
        user.apply(job, "SELECT * FROM events", output=section)
        user.publish(*events)
        user.start(job)
        (output,) = user.caught_up(job)["outputs"]
        letters = [(kind, json.loads(body)) for kind, body in user.dead_letters(job)]
        user.call(f"/{job}/stop", {})
        conflicts, unfit = ([row for it, row in letters if it == kind] for kind in ("conflict", "unfit"))
        assert (output["conflicts"], output["dropped"]) == (len(conflicts), len(unfit))
        assert output["written"] + output["duplicates"] + len(letters) == len(events)
        return SimpleNamespace(duplicates=output["duplicates"], conflicts=conflicts, unfit=unfit)

    return write


def pairs(*values):
    return [{"k": k, "v": v} for k, v in values]


def outcome(duplicates=0, conflicts=(), unfit=()):
    return SimpleNamespace(duplicates=duplicates, conflicts=list(conflicts), unfit=list(unfit))


@on(*SQL_KINDS)
def test_the_same_row_is_a_duplicate_and_another_with_its_key_a_conflict(sql, write, user):
    sql(KEYED)
    rows = pairs((1, "a"), (1, "a"), (1, "A"), (1, "a "), (2, None), (2, None), (2, ""), (3, "c"))
    assert write(*rows, {"k": 3}) == outcome(3, pairs((1, "A"), (1, "a "), (2, "")))
    assert sql("SELECT * FROM $t ORDER BY k") == [(1, "a"), (2, None), (3, "c")]
    assert 'fanwise_job_rows_conflicting_total{job_name="j",output="output"} 3' in user.metrics()


@on(*SQL_KINDS)
def test_long_text_is_compared_and_updated_whole(sql, write, kind):
    sql(f"CREATE TABLE $t (k INT PRIMARY KEY, v {'LONGTEXT' if kind in MYSQL else 'TEXT'})")
    long = "a" * 70_000 + "é"
    rows = pairs((1, "a"), (2, long), (1, "a"), (2, long), (2, long + "x"))
    assert write(*rows) == outcome(2, rows[-1:])
    write(*pairs((1, "b"), (2, long + "y")), settings="on_conflict = 'update'", job="update")
    assert sql("SELECT v FROM $t ORDER BY k") == [("b",), (long + "y",)]


@on(*POSTGRES)
def test_values_that_look_like_array_syntax_are_compared_and_updated_as_they_are(sql, write):
    sql("CREATE TABLE $t (k TEXT PRIMARY KEY, v TEXT, j JSONB, u UUID, d DATE)")
    texts = ["NULL", "", " a ", 'a"b', "a\\", "{a,b}", "'", "a\nb", "é"]
    rest = {"u": "00000000-0000-0000-0000-000000000001", "d": "2026-01-02T03:04:05Z"}
    rows = [{"k": it, "v": None, "j": {"a": [it]}, **rest} for it in texts]
    assert write(*rows, *rows) == outcome(len(rows))
    rows = [{**it, "v": it["k"], "j": [it["k"]]} for it in rows]
    bad = {**rows[0], "u": "no uuid"}
    assert write(*rows, bad, settings="on_conflict = 'update'", job="update") == outcome(unfit=[bad])
    assert sorted(sql("SELECT k, v, j FROM $t")) == sorted((it, it, [it]) for it in texts)


@on("postgres")
def test_updates_go_by_the_index_and_do_not_read_the_table_whole(sql, write):
    sql(KEYED, "INSERT INTO $t SELECT n, 'old' FROM generate_series(1, 30000) n", "ANALYZE $t")
    write(*pairs(*((k, "new") for k in range(1, 601))), settings="on_conflict = 'update'")
    counts = "SELECT n_tup_upd, seq_tup_read FROM pg_stat_user_tables WHERE relid = '$t'::regclass"
    eventually(lambda: sql(counts)[0][0] == 600)
    assert sql(counts) == [(600, 0)]


@on(*SQL_KINDS)
def test_an_update_sets_only_what_the_row_gave_and_by_the_key_that_is_named(sql, write):
    sql("CREATE TABLE $t (id INT PRIMARY KEY, k INT UNIQUE, owner VARCHAR(9) NOT NULL, v VARCHAR(9))")
    sql("INSERT INTO $t VALUES (10, 1, 'ann', 'new'), (20, 2, 'bob', 'new')")
    rows = pairs((1, "paid"), (2, "paid"), (1, "sent"), (3, "ownerless"), (None, "keyless"))
    assert write(*rows, settings="on_conflict = 'update'\nkey = ['K']") == outcome(unfit=rows[3:])
    rows = [{"id": 20, "v": None}, {"id": 30, "k": 1, "owner": "taken"}, {"k": 1, "v": "no id"}]
    assert write(*rows, settings="on_conflict = 'update'", job="by-id") == outcome(unfit=rows[1:])
    assert sql("SELECT * FROM $t ORDER BY id") == [(10, 1, "ann", "sent"), (20, 2, "bob", None)]


@on(*SQL_KINDS)
@pytest.mark.parametrize(("policy", "kept"), [("update", 3), ("skip", 0)])
def test_a_created_table_gets_the_key_and_keeps_its_spellings_apart(sql, write, policy, kept):
    rows = pairs(("a", 0), ("A", 1), ("a ", 2), ("a", 3))
    assert write(*rows, settings=f"on_conflict = '{policy}'\nkey = ['k']") == outcome(policy == "skip")
    assert dict(sql("SELECT k, v FROM $t")) == {"a": kept, "A": 1, "a ": 2}


@on("sqlite", "postgres")
@pytest.mark.parametrize(
    ("setting", "cure"),
    [("on_conflict = 'update'", "no primary key"), ("key = ['k']", "no unique key on (k)")],
)
def test_a_job_waits_for_a_key_that_it_relies_on(sql, user, database, table, setting, cure):
    sql("CREATE TABLE $t (k INT, v INT)")
    user.run("j", f"{database.section(table)}\non_error = 'drop'\n{setting}")
    user.publish(*pairs((1, 1), (1, 1)))
    assert cure in user.waiting("j")["message"]
    sql("CREATE UNIQUE INDEX $t_k ON $t (k)")
    user.caught_up("j")
    assert sql("SELECT * FROM $t") == [(1, 1)]


@on(*SQL_KINDS)
def test_a_key_that_the_row_did_not_give_is_no_reason_to_skip_it(sql, write):
    sql("CREATE TABLE $t (tenant INT DEFAULT 7, k INT, v INT, UNIQUE (tenant, k))")
    assert write(*pairs((1, 1), (1, 1), (2, 2))) == outcome(unfit=pairs((1, 1)))


@on("sqlite", *SERVERS)
def test_another_tables_key_is_no_reason_to_skip_a_row(sql, write, kind):
    sql(KEYED, "CREATE TABLE $t_seen (v VARCHAR(20) PRIMARY KEY)")
    copy, trigger = (
        "INSERT INTO $t_seen VALUES (NEW.v);",
        "CREATE TRIGGER $t_copy AFTER INSERT ON $t FOR EACH ROW",
    )
    if kind == "postgres":
        sql(f"CREATE FUNCTION $t() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {copy} RETURN NULL; END'")
    sql(f"{trigger} EXECUTE FUNCTION $t()" if kind == "postgres" else f"{trigger} BEGIN {copy} END")
    assert write(*pairs((1, "a"), (2, "a"), (1, "a"), (1, "b"))) == outcome(
        1, pairs((1, "b")), pairs((2, "a"))
    )


@on("postgres")
def test_a_row_that_a_trigger_or_rule_lands_elsewhere_is_not_looked_up_first(sql, write):
    sql(
        KEYED,
        """CREATE FUNCTION $t() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN
           UPDATE $t SET v = v || NEW.v WHERE k = NEW.k AND k > 0;
           RETURN CASE WHEN NOT FOUND THEN NEW END; END'""",
        "CREATE TRIGGER merge BEFORE INSERT ON $t FOR EACH ROW EXECUTE FUNCTION $t()",
    )
    assert write(*pairs((0, "x"), (0, "x"), *[(1, "a")] * 9)) == outcome(1)
    sql(
        "DROP TRIGGER merge ON $t",
        """CREATE RULE merge AS ON INSERT TO $t WHERE EXISTS (SELECT FROM $t WHERE k = NEW.k)
           DO INSTEAD UPDATE $t SET v = v || NEW.v WHERE k = NEW.k""",
    )
    assert write(*pairs((1, "b"), (1, "c")), job="rule") == outcome()
    assert sql("SELECT v FROM $t ORDER BY k") == [("x",), ("a" * 9 + "bc",)]


@on("sqlite")
@pytest.mark.parametrize("clause", ["IGNORE", "ROLLBACK", "FAIL", "REPLACE"])
def test_a_conflict_clause_loses_no_row_unless_it_says_to_replace(sql, write, clause):
    sql(f"CREATE TABLE $t (k TEXT COLLATE NOCASE UNIQUE ON CONFLICT {clause}, v INT)")
    rows = pairs(("b", 0), ("a", 1), ("a", 1), ("A", 2), ("c", 3))
    assert write(*rows) == (outcome() if clause == "REPLACE" else outcome(1, rows[3:4]))
    assert sql("SELECT v FROM $t ORDER BY k") == [(2 if clause == "REPLACE" else 1,), (0,), (3,)]


@on("sqlite", "postgres", "mysql")
def test_a_key_on_an_expression_counts_as_given_with_its_columns(sql, write):
    sql("CREATE TABLE $t (k VARCHAR(9), v INT)", "CREATE UNIQUE INDEX $t_k ON $t ((lower(k)))")
    assert write(*pairs(("a", 1), ("a", 1), ("A", 1), ("b", 2))) == outcome(1, pairs(("A", 1)))


@on("sqlite", "postgres")
def test_a_partial_key_skips_only_the_rows_that_it_covers(sql, write):
    sql("CREATE TABLE $t (k INT, v INT, gone INT)", "CREATE UNIQUE INDEX $t_k ON $t (k) WHERE gone IS NULL")
    sql("INSERT INTO $t VALUES (2, 2, 1)")
    assert write(*pairs((1, 1), (1, 1), (1, 0), (2, 2), (3, 3))) == outcome(1, pairs((1, 0)))


@on(*POSTGRES)
@pytest.mark.parametrize(
    "statements",
    [
        ["CREATE TABLE $t (k int UNIQUE DEFERRABLE INITIALLY DEFERRED, v text)"],
        ["CREATE TABLE $t (k int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v text)"],
        [KEYED, "CREATE TABLE $t_log (k int)",
         "CREATE RULE r AS ON INSERT TO $t DO INSERT INTO $t_log VALUES (NEW.k)"],
        [f"{KEYED} PARTITION BY RANGE (k)", "CREATE TABLE $t_all PARTITION OF $t DEFAULT"],
        ["CREATE TABLE $t_base (k int PRIMARY KEY, v text, at date NOT NULL DEFAULT now())",
         "CREATE VIEW $t AS SELECT * FROM $t_base"],
    ],
    ids=["deferrable", "identity", "rule", "partitions", "view"],
)  # fmt: skip
def test_keys_work_on_each_kind_of_postgres_table(sql, write, statements):
    sql(*statements)
    assert write(*pairs((1, "a"), (1, "a"), (1, "b"), (2, "c"), (3, "d"))) == outcome(1, pairs((1, "b")))
    rows = pairs((2, "x"), (4, "y"), (2, "z"))
    assert write(*rows, settings="on_conflict = 'update'\nkey = ['k']", job="update") == outcome()
    assert sql("SELECT k, v FROM $t ORDER BY k") == [(1, "a"), (2, "z"), (3, "d"), (4, "y")]


@on(*MYSQL)
def test_a_view_has_the_keys_of_its_table(sql, write):
    sql(
        KEYED.replace("$t", "$t_base"),
        "CREATE VIEW $t AS SELECT * FROM $t_base WHERE k < 9 WITH CHECK OPTION",
    )
    rows = pairs((1, "a"), (1, "a"), (1, "b"), (9, "c"))
    assert write(*rows) == outcome(1, rows[2:3], rows[3:])


@on(*SERVERS)
def test_an_account_that_may_not_read_the_table_gets_conflicts(sql, write, connect, database, kind):
    account = "writer" if kind == "postgres" else "writer@'%'"
    password = f"PASSWORD '{PASSWORD}'" if kind == "postgres" else f"IDENTIFIED BY '{PASSWORD}'"
    sql("CREATE TABLE $t (k INT PRIMARY KEY, v INT DEFAULT 0 UNIQUE)")
    write({"k": 1, "v": 1}, {"k": 2})
    sql(
        f"CREATE USER {account} {password}",
        f"GRANT INSERT ON $t TO {account}",
        f"GRANT SELECT, INSERT, UPDATE ON fanwise_progress TO {account}",
    )
    writer = connect(database.url().replace("//test:", "//writer:"))
    rows = [*pairs((1, 1), (3, 3), (1, 9), (4, 4)), {"k": 5}]
    assert write(*rows, user=writer) == outcome(0, [rows[0], rows[2]], rows[4:])


@on("postgres")
def test_a_row_whose_key_a_trigger_replaces_is_kept_even_under_skip(sql, write):
    sql(
        KEYED,
        "CREATE FUNCTION $t() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.k = 1; RETURN NEW; END'",
        "CREATE TRIGGER number BEFORE INSERT ON $t FOR EACH ROW EXECUTE FUNCTION $t()",
    )
    rows = pairs((1, "a"), (1, "b"), (50, "c"), (None, "d"))
    assert write(*rows, settings="on_conflict = 'skip'") == outcome(1, rows[2:3], rows[3:])


@on(*SERVERS)
def test_an_update_that_meets_a_delete_inserts(sql, user, database, table):
    sql(KEYED, "INSERT INTO $t VALUES (1, 'old')")
    waiting = {
        "postgres": "SELECT 1 FROM pg_locks WHERE NOT granted",
        "mysql": "SELECT 1 FROM information_schema.PROCESSLIST WHERE INFO LIKE 'UPDATE (SELECT%'",
    }
    with contextlib.closing(database.connect()) as other:
        for statement in "BEGIN", f"DELETE FROM {table}":
            other.cursor().execute(statement)
        user.run("j", database.section(table) + "\non_conflict = 'update'\non_error = 'drop'")
        user.publish({"k": 1, "v": "new"})
        eventually(lambda: sql(waiting[database.kind]))
        other.cursor().execute("COMMIT")
    assert user.caught_up("j")["last_error"] is None
    assert sql("SELECT * FROM $t") == [(1, "new")]


@on("sqlite", "postgres")
def test_updates_meet_a_second_key_in_their_order(sql, write):
    sql("CREATE TABLE $t (k INT PRIMARY KEY, v TEXT UNIQUE)")
    rows = pairs((1, "a"), (1, "b"), (2, "b"), (1, "c"))
    assert write(*rows, settings="on_conflict = 'update'") == outcome(unfit=rows[2:3])


@on("postgres")
def test_an_update_leaves_the_key_and_an_identity_alone_where_they_are_the_same(sql, write):
    sql(
        "CREATE TABLE $t (id int GENERATED ALWAYS AS IDENTITY, k text PRIMARY KEY, v int)",
        "CREATE FUNCTION $t() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE check_violation; END'",
        "CREATE TRIGGER guard AFTER UPDATE OF k ON $t FOR EACH ROW EXECUTE FUNCTION $t()",
    )
    rows = [{"id": id, "k": "a", "v": v} for v, id in enumerate([7, 7, 8, 7])]
    assert write(*rows, settings="on_conflict = 'update'") == outcome(unfit=rows[2:3])
    assert sql("SELECT * FROM $t") == [(7, "a", 3)]


@pytest.mark.parametrize(
    ("kind", "definition"),
    [
        *((it, "(k VARCHAR(9), v INT, low VARCHAR(9) GENERATED ALWAYS AS (lower(k)) STORED UNIQUE)")
          for it in SERVERS),
        ("postgres", "(k ext.ltree PRIMARY KEY, v INT)"),
        ("mariadb", """(k VARCHAR(9) PRIMARY KEY, v INT, s TIMESTAMP(6) GENERATED ALWAYS AS ROW START,
            e TIMESTAMP(6) GENERATED ALWAYS AS ROW END,
            PERIOD FOR SYSTEM_TIME (s, e)) WITH SYSTEM VERSIONING"""),
    ],
)  # fmt: skip
def test_a_key_may_be_computed_versioned_or_of_an_extensions_type(sql, write, definition):
    if "ltree" in definition:
        sql("CREATE SCHEMA ext", "CREATE EXTENSION ltree SCHEMA ext")
    sql(f"CREATE TABLE $t {definition}")
    assert write(*pairs(("a", 1), ("a", 1), ("a", 2))) == outcome(1, pairs(("a", 2)))


@on(*MYSQL)
def test_mysql_puts_no_value_of_its_own_in_a_rows_place(sql, write):
    sql("""CREATE TABLE $t (k INT PRIMARY KEY, at TIMESTAMP NOT NULL DEFAULT '2026-01-01', day DATE,
           word VARCHAR(4) DEFAULT 'NULL', raw VARBINARY(20), place POINT)""")
    rows = [
        {"k": 1, "day": "2026-01-01T23:59:59.6Z"},
        {"k": 2, "word": "a"},
        {"k": 3, "at": None},
        {"k": 4, "place": 5},
    ]
    assert write(*rows) == outcome(unfit=rows[2:])
    write(
        {"k": 1, "raw": 1.5},
        {"k": 2, "raw": 12345678901234567},
        settings="on_conflict = 'update'",
        job="update",
    )
    stored = [(date(2026, 1, 1), "NULL", b"1.5"), (None, "a", b"12345678901234567")]
    assert sql("SELECT day, word, raw FROM $t ORDER BY k") == stored


@on(*POSTGRES)
def test_bad_values_of_any_type_are_the_rows_fault_and_arrays_fit(sql, write):
    sql("""CREATE TABLE $t (q tsquery, twice int GENERATED ALWAYS AS (2) STORED, tags varchar(4)[],
           grid int[], docs jsonb[], at timestamptz[], bits bit(2), label name)""")
    good = {
        "tags": ['a,"\\', "NULL", None],
        "grid": [[1, 2], [3, 4]],
        "docs": [[1], {"a": "b"}],
        "at": [],
        "bits": "01",
    }
    bad = [
        {"q": "a b"},
        {"twice": 1},
        {"label": "x" * 70},
        {"tags": ["too long"]},
        {"grid": [1.5]},
        {"grid": [[1], 2]},
        {"at": [1]},
    ]
    assert write(*bad, good) == outcome(unfit=bad)
    assert sql("SELECT tags, grid, docs, at, bits FROM $t") == [tuple(good.values())]


@on(*MYSQL)
def test_mysql_reads_no_number_as_something_else(sql, write):
    sql("""CREATE TABLE $t (id INT AUTO_INCREMENT PRIMARY KEY, e ENUM('3', 'b', '1'), s SET('x', '4'), y YEAR,
           narrow VARCHAR(3) CHARACTER SET utf8mb3 UNIQUE, big BIGINT UNSIGNED)""")
    good = {"id": 0, "e": 1, "s": 4, "y": 2026, "narrow": "?", "big": 2**64 - 1}
    bad = [{"e": 2}, {"e": "2"}, {"e": True}, {"s": 1}, {"y": 26}, {"narrow": "😀"}, {"narrow": "abc "}]
    assert write(good, good, good, *bad) == outcome(2, unfit=bad)
    assert sql("SELECT * FROM $t") == [(0, "1", "4", 2026, "?", 2**64 - 1)]


@on("sqlite", *SERVERS)
@pytest.mark.parametrize("first", ["1", "0.30000000000000004", "12345678901234567.89"])
def test_a_created_table_keeps_every_digit_or_refuses_the_row(sql, write, kind, first):
    numbers = [first, "12345678901234567.89", "1.234567890123456789", "0.1"]
    unfit = write(*(f'{{"k": {k}, "v": {v}}}' for k, v in enumerate(numbers))).unfit
    # SQLite cannot change a column's type.
    assert [it["k"] for it in unfit] == ([1, 2] if kind == "sqlite" and first != numbers[1] else [])
    assert all(Decimal(str(v)) == Decimal(numbers[k]) for k, v in sql("SELECT k, v FROM $t"))


@on(*SERVERS)
def test_no_table_is_created_beside_one_in_another_letter_case(sql, user, database, table):
    sql(KEYED)
    user.run("j", database.section(table.upper()))
    user.publish({"k": 1})
    assert f'there is "{table}"' in user.waiting("j")["message"]


@on("sqlite", *SERVERS)
def test_a_table_that_vanishes_is_waited_for_also_after_a_restart(sql, user, database, table):
    user.run("j", database.section(table) + "\non_error = 'drop'")
    user.publish({"k": 1})
    user.caught_up("j")
    sql("ALTER TABLE $t RENAME TO $t_away")
    user.publish({"k": 2})
    assert "is gone" in user.wait("j", lambda it: "gone" in str(it["last_error"]))["last_error"]["message"]
    user.call("/j/stop", {})
    sql("ALTER TABLE $t_away RENAME TO $t")
    user.start("j")
    user.caught_up("j")
    assert user.server.stop() == 0
    sql("ALTER TABLE $t RENAME TO $t_away")
    user.server.start()
    assert "is gone" in user.waiting("j")["message"]
    assert sql("SELECT k FROM $t_away") == [(1,), (2,)]


@on("sqlite")
def test_no_row_goes_to_a_file_that_has_been_deleted(user, database, table):
    user.run("j", database.section(table))
    user.publish({"k": 1})
    user.caught_up("j")
    database.path.unlink()
    user.publish({"k": 2})
    assert "is gone" in user.waiting("j")["message"]
    assert not database.path.exists()


UNSAFE = {
    "unlogged": ["CREATE UNLOGGED TABLE $t (k int UNIQUE)"],
    "partition": [f"{KEYED} PARTITION BY RANGE (k)", "CREATE UNLOGGED TABLE $t_all PARTITION OF $t DEFAULT"],
    "myisam": [f"{KEYED} ENGINE=MyISAM"],
    "views": [
        "CREATE TABLE $t_base (k INT PRIMARY KEY) ENGINE=MyISAM",
        "CREATE VIEW $t_inner AS SELECT k FROM $t_base",
        "CREATE VIEW $t AS SELECT k FROM $t_inner",
    ],
    "syncing": [KEYED, "SET GLOBAL innodb_flush_log_at_trx_commit = 2"],
}


@pytest.mark.parametrize(
    ("kind", "case", "cause"),
    [("postgres", it, "is unlogged") for it in ("unlogged", "partition")]
    + [(kind, it, "has no transactions") for kind in MYSQL for it in ("myisam", "views")]
    + [(kind, "syncing", "innodb_flush_log_at_trx_commit") for kind in MYSQL],
)
def test_a_table_that_could_lose_rows_needs_allow_unsafe(sql, user, database, table, case, cause):
    try:
        sql(*UNSAFE[case])
        user.run("j", database.section(table))
        user.publish({"k": 1}, {"k": 2}, {"k": 1}, {"k": 3})
        message = user.waiting("j")["message"]
        assert cause in message and "allow_unsafe = true" in message
        assert sql("SELECT k FROM $t") == []
        user.apply("j", "SELECT * FROM events", output=database.section(table) + "\nallow_unsafe = true")
        assert user.caught_up("j")["outputs"][0]["duplicates"] == 1
        assert sql("SELECT k FROM $t ORDER BY k") == [(1,), (2,), (3,)]
    finally:
        if case == "syncing":
            sql("SET GLOBAL innodb_flush_log_at_trx_commit = 1")


def test_postgres_must_sync_and_each_commit_asks_it_to(make_server):
    database = Postgres("--synchronous_commit=off")
    try:
        database.execute("CREATE TABLE t (k int, asked text DEFAULT current_setting('synchronous_commit'))")
        database.execute("ALTER SYSTEM SET fsync = off")
        database.execute("SELECT pg_reload_conf()")
        user = JobUser(make_server(environment={"OUTPUT_URL": database.url()}).start())
        user.run("j", database.section("t"))
        user.publish({"k": 1})
        assert "fsync = off" in user.waiting("j")["message"]
        database.execute("ALTER SYSTEM RESET fsync")
        database.execute("SELECT pg_reload_conf()")
        user.caught_up("j")
        assert database.rows("t") == [{"k": 1, "asked": "on"}]
    finally:
        database.close()


@on("pgbouncer")
def test_servers_behind_one_pooler_keep_to_their_own_tables(sql, connect, database, table):
    users = {name: connect(database.url()) for name in ("orders", "refunds")}
    for name, user in users.items():
        user.run("j", database.section(table + name))
    for n in range(6):
        for name, user in users.items():
            user.publish({"v": f"{name} {n}"})
            assert user.caught_up("j")["last_error"] is None
    for name in users:
        assert sql(f"SELECT v FROM $t{name}") == [(f"{name} {n}",) for n in range(6)]
    assert all(sql("SELECT name FROM pg_prepared_statements") == [] for _ in range(6))


@on("sqlite")
def test_conflicts_wait_for_their_queue_without_holding_the_table(sql, user, database, table):
    sql(KEYED)
    queue = user.sqs.create_queue(QueueName="letters")["QueueUrl"]
    toml = "name = 'j'\nquery = 'SELECT * FROM events'\ndead_letter_queue = 'letters'"
    toml += "\ninputs.events.topic = 'events'"
    user.call("", {"toml": f"{toml}\n[outputs.output]\n{database.section(table)}"})
    user.sqs.delete_queue(QueueUrl=queue)
    user.publish(*pairs((1, "a"), (2, "b"), (1, "c")))
    user.start("j")
    assert "dead-letter queue" in user.waiting("j")["message"]
    # This takes the write lock, and makes a conflict of a row that was none.
    sql("INSERT INTO $t VALUES (2, 'mine')")
    user.sqs.create_queue(QueueName="letters")
    user.caught_up("j")
    assert sorted(json.loads(it["Body"])["v"] for it in user.drain("letters")) == ["b", "c"]
