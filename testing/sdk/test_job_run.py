"""`fanwise job run`: a job over files, through interruptions, corrections and repeats."""

import contextlib
import json
import os
import random
import sqlite3
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from file_stores import Lake, LocalFolder
from harness import BINARY
from job_user import eventually

pytest_plugins = ["output_fixtures"]

TABLE = "kind = 'sqlite'\npath = 'rows.db'\ntable = 't'\n"
START = datetime(2021, 6, 1, tzinfo=UTC)


def timed(n, **fields):
    return {"n": n, "at": (START + timedelta(seconds=n)).isoformat(), **fields}


class History:
    """A folder with a job's file and its events."""

    def __init__(self, folder):
        self.folder, self.environment = folder, dict(os.environ)
        self.store, self.file = LocalFolder(folder / "data"), "i.jsonl"

    def job(self, query, more="", **outputs):
        sections = "".join(f"[outputs.{name}]\n{it}\n" for name, it in outputs.items())
        time = "[time]\nlate = '5s'\nout_of_order = '5s'\non_late = 'drop'"
        text = f"name = 'j'\nquery = '''{query}'''\n{more}\n{time}\n[inputs.i]\ntopic = 'i'\n{sections}"
        (self.folder / "j.toml").write_text(text)

    def events(self, events):
        lines = [it if isinstance(it, str) else json.dumps(it) for it in events]
        (self.folder / self.file).write_text("\n".join(lines))

    def spawn(self, *flags):
        command = [BINARY, "job", "run", "j.toml", "--input", f"i={self.file}", "--data", "data", *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, **pipes)

    def run(self, *flags, status=0):
        process = self.spawn(*flags)
        printed = process.communicate(timeout=120)[0]
        assert process.returncode == status, printed
        return printed

    def sql(self, statement):
        self.store.outputs.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(self.store.outputs / "rows.db", timeout=30)) as database:
            return database.execute(statement).fetchall()

    def numbers(self):
        return [n for (n,) in self.sql("SELECT n FROM t ORDER BY n")]

    def dead_letters(self, printed):
        name = printed.rpartition(", in ")[2].strip()
        return [json.loads(it) for it in (self.folder / name).read_text().splitlines()]


@pytest.fixture
def history(tmp_path):
    return History(tmp_path)


def test_kills_leave_each_row_and_dead_letter_once(history):
    count, pauses = 45_000, random.Random(1)
    history.sql("CREATE TABLE t (n INTEGER CHECK (n % 9000 <> 1))")
    history.events(timed(n) if n % 9000 else "{broken" for n in range(count))
    history.job(
        """WITH e AS (SELECT n FROM i TIMESTAMP BY at) SELECT n INTO rows FROM e
        SELECT COUNT(*) AS n INTO lake FROM e GROUP BY TumblingWindow(minute, 10)""",
        rows=TABLE + "on_error = 'drop'",
        lake=history.store.section("lake") + "format = 'parquet'\nevery = '10ms'",
    )
    for _ in range(3):
        process, goal = history.spawn(), len(history.numbers()) + pauses.randrange(1, 9000)
        eventually(
            lambda p=process, g=goal: p.poll() is not None or history.sql("SELECT count(*) FROM t")[0][0] >= g
        )
        process.kill()
        process.communicate()
    printed = history.run()
    assert history.numbers() == [n for n in range(count) if n % 9000 > 1]
    windows = Lake(history.store, "lake").rows()
    assert (len(windows), sum(int(row["n"]) for _, row in windows)) == (75, count - 5)
    assert (windows[0][0], windows[-1][0]) == ("2021/06/01/00", "2021/06/01/12")
    letters = history.dead_letters(printed)
    assert sorted(it["kind"] for it in letters) == ["malformed"] * 5 + ["unfit"] * 5
    assert {"source": "i", "place": "i.jsonl, line 9001", "body": "{broken"}.items() <= next(
        it for it in letters if "9001" in it.get("place", "")
    ).items()


def test_a_finished_run_writes_nothing_more_unless_asked(history):
    history.events(map(timed, range(3)))
    history.job("SELECT n FROM i", output=TABLE)
    assert history.run() == "job j finished; events: 3\noutput output: rows: 3\n"
    assert "nothing was written" in history.run()
    # The count beside the rows is enough.
    subprocess.run(["rm", "-r", history.folder / "data/runs"], check=True)
    assert "nothing was written" in history.run()
    history.events(map(timed, range(10, 14)))
    assert "give --again" in history.run(status=1)
    history.events(map(timed, range(4)))
    assert "rows: 4, from an earlier run: 3" in history.run()
    assert history.numbers() == [0, 1, 2, 3]

    for query in "SELECT n + 10 AS n FROM i", "SELECT n FROM i WHERE n < 2":
        history.job(query, output=TABLE)
        assert "give --again" in history.run(status=1)
    assert history.numbers() == [0, 1, 2, 3]
    history.run("--again")
    assert history.numbers() == [0, 0, 1, 1, 2, 3]
    history.job("SELECT n FROM i WHERE n < 2", output=TABLE.replace("'t'", "'other'"))
    history.run()
    assert history.sql("SELECT n FROM other") == [(0,), (1,)]


def test_files_that_start_out_the_same_are_separate_runs(history):
    history.job("SELECT n FROM i", output=TABLE)
    for name, numbers in ("monday.jsonl", range(2)), ("tuesday.jsonl", range(2, 5)):
        history.file = name
        history.events([])
        history.run()
        history.events(map(timed, numbers))
        history.run()
    assert history.numbers() == [0, 1, 2, 3, 4]


def test_a_run_goes_on_after_a_row_or_an_event_is_corrected(history):
    history.sql("CREATE TABLE t (n INTEGER CHECK (n < 100))")
    history.job("SELECT CAST(n AS bigint) AS n FROM i", output=TABLE)
    events = [{"n": n} for n in (0, 100, 2, "three", 4)]
    history.events(events)
    assert 'the row: {"n":100}' in history.run(status=1)
    events[1] = {"n": 1}
    history.events(events)
    assert "i.jsonl, line 4" in history.run(status=1)
    history.job("SELECT CAST(n AS bigint) AS n FROM i", "on_bad_event = 'dead-letter'", output=TABLE)
    [letter] = history.dead_letters(history.run())
    assert (letter["kind"], letter["body"]) == ("failed", '{"n": "three"}')
    assert history.numbers() == [0, 1, 2, 4]


def test_events_that_fail_behind_a_window_or_come_too_late_are_dead_letters(history):
    history.events([timed(1, v=1), timed(2, v=2**63 - 1), timed(3, v=2), timed(30, v=5), timed(4, v=9)])
    query = "SELECT SUM(v) AS n FROM i TIMESTAMP BY at GROUP BY TumblingWindow(second, 10)"
    history.job(query.replace("SUM(v)", "SUM(v * 2)"), "on_bad_event = 'dead-letter'", output=TABLE)
    letters = history.dead_letters(history.run())
    assert [(it["kind"], it["place"][-1]) for it in letters] == [("failed", "2"), ("out-of-order", "5")]
    assert history.numbers() == [6, 10]


def test_reference_data_comes_from_a_file_or_a_query(history):
    history.sql("CREATE TABLE a AS SELECT 1 AS k, 20 AS v")
    (history.folder / "b.csv").write_text("k,v\n1,300")
    history.events([{"k": 1}, {"k": 2}])
    tables = "[references.a]\npath = 'rows.db'\nquery = 'SELECT * FROM a'\n[references.b]\nfile = 'b.csv'"
    history.job(
        "SELECT i.k + a.v + b.v AS n FROM i JOIN a ON i.k = a.k JOIN b ON i.k = b.k", tables, output=TABLE
    )
    history.run()
    assert history.numbers() == [321]


def test_conflicts_are_dead_letters_and_survive_a_repeat(history):
    history.events([{"n": 1, "v": 1}, {"n": 1, "v": 1}, {"n": 1, "v": 2}])
    history.job("SELECT * FROM i", output=TABLE + "key = 'n'")
    for _ in range(2):
        printed = history.run()
        assert "skipped as duplicates: 1" in printed
        assert [(it["kind"], it["row"]) for it in history.dead_letters(printed)] == [("conflict", 2)]


def test_rows_go_by_their_events_arrival_or_else_by_the_runs_start(history):
    history.events([{"n": 0}, {"n": 1, "EventEnqueuedUtcTime": "2021-06-01T09:30:00Z"}])
    history.job("SELECT n FROM i", output=history.store.section("lake"))
    history.run()
    [(arrived, _), (untimed, _)] = Lake(history.store, "lake").rows()
    assert arrived == "2021/06/01/09"
    assert datetime.now(UTC) - datetime.strptime(untimed + "Z", "%Y/%m/%d/%H%z") < timedelta(hours=2)


@pytest.mark.parametrize("kind", ["azure-table"])
def test_an_output_without_a_count_gets_each_row_once_through_a_cut(history, database, relay, table):
    history.environment["OUTPUT_URL"] = database.url(relay.port)
    history.events(timed(n // 2, k=n) for n in range(150))
    history.job("SELECT k FROM i TIMESTAMP BY at", output=database.section(table))
    relay.cut(after=True)
    assert "retrying" in history.run()
    assert sorted(int(row["k"]) for row in database.rows(table)) == list(range(150))
    assert "nothing was written" in history.run()


def test_what_needs_a_server_or_cannot_be_read_twice_is_refused(history):
    history.events([])
    history.job("SELECT n FROM i", output="kind = 'queue'\nqueue = 'q'")
    assert "j.toml, line 10: the queue q is on a server" in history.run(status=1)
    history.job("SELECT n FROM i", output=TABLE)
    assert "must be a file" in history.run("--input", "i=-", status=1)


def test_a_prefix_too_long_for_an_objects_name_is_refused(history):
    history.events([])
    output = f"kind = 'files'\nurl = 's3://b/{'x' * 70_000}'\ncredentials_env = 'UNSET'"
    history.job("SELECT n FROM i", output=output)
    assert "the URL may have 800 bytes" in history.run(status=1)
