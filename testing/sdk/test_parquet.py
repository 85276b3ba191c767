"""`fanwise query` reads what DuckDB writes as Parquet, and DuckDB reads what it writes."""

import json
import random
from decimal import Decimal

import pytest
from file_stores import duck

# DuckDB's expression, and the value that a query sees.
READ = [
    ("-5::TINYINT", -5),
    ("4294967295::UINTEGER", 4294967295),
    ("18446744073709551615::UBIGINT", 18446744073709551615),
    ("0.1::FLOAT", Decimal("0.1")),
    ("'nan'::DOUBLE", None),
    ("-1.25::DECIMAL(4,2)", Decimal("-1.25")),
    ("-12345678901234567890.123::DECIMAL(30,3)", Decimal("-12345678901234567890.123")),
    ("DATE '1969-12-31'", "1969-12-31"),
    ("TIME '09:00:01.5'", "09:00:01.5"),
    ("TIMESTAMP_MS '2026-03-02 09:00:00.25'", "2026-03-02T09:00:00.2500000Z"),
    ("TIMESTAMP_NS '2026-03-02 09:00:00.123456789'", "2026-03-02T09:00:00.1234567Z"),
    ("TIMESTAMPTZ '2026-03-02 09:00:00+01'", "2026-03-02T08:00:00.0000000Z"),
    ("INTERVAL '1 month 2 days 3 seconds'", {"months": 1, "days": 2, "milliseconds": 3000}),
    ("'é\"' || chr(10)", 'é"\n'),
    ("'ab'::BLOB", "YWI="),
    ("'00112233-4455-6677-8899-aabbccddeeff'::UUID", "00112233-4455-6677-8899-aabbccddeeff"),
    ("""'{"a": [1]}'::JSON""", {"a": [1]}),
    ("MAP {1: [2], 3: NULL}", {"1": [2], "3": None}),
    ("[[1, NULL], [], NULL]", [[1, None], [], None]),
]
# The events' values for a column, its type, and its values as text.
WRITTEN = [
    ("true null", "BOOLEAN", ["true", None]),
    ("null 9007199254740993", "BIGINT", [None, "9007199254740993"]),
    ("1 2.5", "DOUBLE", ["1.0", "2.5"]),
    ("9007199254740993 -0.5", "DECIMAL(38,1)", ["9007199254740993.0", "-0.5"]),
    ("12345678901234567.89 0.125", "DECIMAL(38,3)", ["12345678901234567.890", "0.125"]),
    ("12345678901234567.89 1e-30", "VARCHAR", ["12345678901234567.89", "1e-30"]),
    ('1 "a"', "VARCHAR", ["1", "a"]),
    ("null null", "VARCHAR", [None, None]),
    ('[1] {"a":2}', "JSON", ["[1]", '{"a":2}']),
]


@pytest.fixture
def query(fanwise, tmp_path):
    def run(sql, *flags):
        (tmp_path / "q.sql").write_text(sql)
        done = fanwise("query", "q.sql", *flags, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return [json.loads(line, parse_float=Decimal) for line in done.stdout.splitlines()]

    return run


@pytest.mark.parametrize("codec", ["uncompressed", "snappy", "gzip", "zstd", "lz4"])
def test_each_type_is_read(codec, query, tmp_path):
    columns = ", ".join(f"{expression} AS c{at}" for at, (expression, _) in enumerate(READ))
    duck(f"COPY (SELECT {columns}) TO '{tmp_path}/i' (FORMAT parquet, COMPRESSION {codec})")
    [row] = query("SELECT * FROM i", "--input", "i")
    assert list(row.values()) == [value for _, value in READ]


def test_nested_rows_are_read_across_batches_and_row_groups(query, tmp_path):
    chance = random.Random(1)

    def maybe(make):
        return make() if chance.randrange(5) else None

    def some(make):
        return maybe(lambda: [maybe(make) for _ in range(chance.randrange(4))])

    def item():
        return {"id": maybe(lambda: chance.randrange(9)), "tags": some(lambda: chance.choice("abc"))}

    rows = [{"n": n, "order": maybe(lambda: {"items": some(item)})} for n in range(5000)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    duck(f"COPY (FROM '{tmp_path}/rows.jsonl') TO '{tmp_path}/i.parquet' (ROW_GROUP_SIZE 2048)")
    assert query("SELECT * FROM i", "--input", "i.parquet") == rows


def test_each_column_gets_a_type_that_holds_all_its_values(query, tmp_path):
    events = [",".join(f'"c{at}":{it[0].split()[row]}' for at, it in enumerate(WRITTEN)) for row in (0, 1)]
    (tmp_path / "i.jsonl").write_text("".join(f"{{{it}}}\n" for it in events))
    sql = "SELECT *, CAST('1969-12-31T23:59:59.25' AS datetime) AS t, CAST(1.5 AS decimal(9,2)) AS d FROM i"
    query(sql, "--input", "i.jsonl", "--output", "o.parquet")
    file = f"'{tmp_path}/o.parquet'"
    types = [it["column_type"] for it in duck(f"DESCRIBE FROM {file}")]
    assert types == [kind for _, kind, _ in WRITTEN] + ["TIMESTAMP WITH TIME ZONE", "DECIMAL(38,2)"]
    for row, found in enumerate(duck(f"SELECT COLUMNS('c.*')::VARCHAR, epoch_ms(t) AS t, d FROM {file}")):
        assert list(found.values()) == [texts[row] for *_, texts in WRITTEN] + [-750, Decimal("1.50")]


def test_a_result_with_no_row_and_so_no_column_can_be_read(query, tmp_path):
    (tmp_path / "i.jsonl").write_text('{"n": 1}')
    query("SELECT * FROM i WHERE n = 0", "--input", "i.jsonl", "--output", "o.parquet")
    assert duck(f"FROM '{tmp_path}/o.parquet'") == query("SELECT * FROM i", "--input", "o.parquet") == []


def test_a_damaged_file_is_an_error_and_never_a_crash(fanwise, tmp_path):
    duck(f"COPY (SELECT range AS n, [range::TEXT] AS t FROM range(50)) TO '{tmp_path}/whole.parquet'")
    whole, chance, statuses = (tmp_path / "whole.parquet").read_bytes(), random.Random(1), set()
    (tmp_path / "q.sql").write_text("SELECT * FROM i")
    for _ in range(60):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.randrange(256)
        (tmp_path / "i.parquet").write_bytes(damaged)
        done = fanwise("query", "q.sql", "--input", "i.parquet", cwd=tmp_path)
        assert "panicked" not in done.stderr
        statuses.add(done.returncode)
    assert statuses == {0, 1}
