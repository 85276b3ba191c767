"""The benchmarks still run. They fail by themselves if a message is lost or a delete is refused."""

import os
import re
import subprocess
import sys

import pytest
from harness import BINARY, ROOT


def test_the_oci_benchmark_runs_and_leaves_nothing_behind(tmp_path):
    load = "256 B: put, get and delete in 2 groups, 1 more unread"
    options = ["--fanwise", BINARY, "--folder", tmp_path, "--seconds", "1", "--rounds", "1", "--only", load]
    command = [BINARY.with_name("fanwise-bench"), "oci", *options]
    table = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout
    _, name, _, messages_a_second, *_ = table.splitlines()[-1].split("|")
    assert name.strip() == load and int(messages_a_second) > 0
    assert list(tmp_path.iterdir()) == []


def test_the_trigger_benchmark_delivers_each_message_once_in_both_ways(tmp_path):
    options = ["--fanwise", BINARY, "--folder", tmp_path, "--messages", "2000", "--rounds", "1"]
    command = [BINARY.with_name("fanwise-bench"), "trigger", *options]
    table = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout
    assert [row.split()[1] for row in table.splitlines()[2:]] == ["Standard", "FIFO"]


def test_the_signing_benchmark_is_let_in_by_a_server_with_keys(tmp_path):
    options = [
        "--fanwise",
        BINARY,
        "--folder",
        tmp_path,
        "--milliseconds",
        "10",
        "--rounds",
        "1",
        "--connections",
        "2",
        "--cycles",
        "4",
    ]
    command = [BINARY.with_name("fanwise-bench"), "signing", *options]
    table = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout
    assert {row.split()[1] for row in table.splitlines()[2:]} == {"SQS", "SNS", "OCI"}


@pytest.mark.parametrize(
    "part", ["shapes", "jobs", "kafka", "larger-batches", "sql-kinds", "features", "outputs", "start"]
)
def test_a_part_passes_its_checks_and_prints_the_pages_table(part):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "testing/sdk")}
    command = [sys.executable, ROOT / "bench/run.py", "--quick", part]
    printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    tables, page = re.findall(r"## (.*)\n\n(.*)\n", printed), (ROOT / "docs/performance.md").read_text()
    assert len(tables) == 1
    for name, titles in tables:
        assert f"<!-- scripts/bench {name} -->\n\n{titles}\n" in page
