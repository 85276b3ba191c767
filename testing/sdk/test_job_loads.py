"""Slow jobs and trials, large outputs and states, and a server that runs no job."""

import contextlib
import json
import re
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from file_stores import Lake, LocalFolder
from job_user import JobUser, eventually

RESULTS = "kind = 'queue'\nqueue = 'results'"
# For one event with a thousand numbers it tries a million million combinations, and gives no row.
ENDLESS = (
    "SELECT 1 AS one FROM events e "
    + " ".join(f"CROSS APPLY GetArrayElements(e.numbers) AS {name}" for name in "abcd")
    + " WHERE a.ArrayValue + b.ArrayValue + c.ArrayValue + d.ArrayValue < 0"
)


def try_query(server, request):
    body, headers = json.dumps(request).encode(), {"Content-Type": "application/json"}
    trial = urllib.request.Request(f"{server.endpoint}/admin/sql", body, headers)
    with contextlib.suppress(OSError), urllib.request.urlopen(trial, timeout=60):
        pass


def test_an_endless_event_holds_up_no_command_no_edit_and_no_stop_of_the_server(server):
    user = JobUser(server)
    user.sqs.create_queue(QueueName="results")
    user.run("slow", RESULTS, ENDLESS)
    user.run("other", RESULTS, "SELECT 2 AS two FROM events")
    user.publish({"numbers": list(range(1000))})
    assert user.caught_up("other")["outputs"][0]["written"] == 1
    with ThreadPoolExecutor() as pool:
        pool.submit(try_query, server, {"query": ENDLESS, "job": "slow"})
        stopping = pool.submit(user.call, "/slow/stop", {})
        assert user.call("/other/stop", {})["state"] == "stopped"
        assert (stopping.result()["state"], stopping.result()["backlog"]) == ("stopped", 1)
        user.apply("slow", f"{ENDLESS} -- edited", output=RESULTS)
        user.start("slow")
        assert server.stop() == 0


@pytest.fixture
def small_server(make_server):
    if sys.platform != "linux":
        pytest.skip("only Linux has prlimit")
    server = make_server()
    server.wrapper = ["prlimit", f"--data={256 << 20}"]
    return server.start()


def test_rows_that_wait_for_their_file_are_counted_and_written_before_memory_runs_out(small_server):
    user, folder = JobUser(small_server), LocalFolder(small_server.data)
    query = "SELECT x.ArrayValue AS n, e.pad FROM events e CROSS APPLY GetArrayElements(e.numbers) AS x"
    user.run("copy", f"{folder.section('lake')}every = '24h'", query)
    user.publish({"pad": "x" * 50_000, "numbers": list(range(20))})
    user.wait("copy", lambda it: it["outputs"][0]["pending"] == 20)
    eventually(lambda: job_memory(user) >= 2_000_000)
    user.publish({"pad": "x" * 50_000, "numbers": list(range(20, 400))})
    user.wait("copy", lambda it: it["outputs"][0]["written"] > 0 and not it["backlog"])
    user.call("/copy/stop", {})
    user.start("copy")
    user.call("/copy/stop", {})
    assert [int(row["n"]) for _, row in Lake(folder, "lake").rows()] == list(range(400))
    assert job_memory(user) == 0


def job_memory(user):
    return float(re.search(r'budget_used\{budget="job_memory".*\} (\S+)', user.metrics())[1])


def test_paused_jobs_collect_their_input_and_go_on_at_the_next_start(server):
    user = JobUser(server)
    user.sqs.create_queue(QueueName="results")
    user.run("copy", RESULTS)
    server.kill()
    server.arguments = ["--pause-jobs"]
    server.start()
    user.publish(*({"n": n} for n in range(5)))
    user.call("/copy/stop", {})
    user.start("copy")
    status = user.call("/copy")
    assert (status["state"], status["last_error"]) == ("paused", None) and "--pause-jobs" in status["notice"]
    assert 'job_state{job_name="copy",state="paused"} 1' in user.metrics()
    assert [it["kind"] for it in user.call("/status", root="/admin")["problems"]] == ["job_paused"]
    assert server.stop() == 0
    assert (server.start(), user.call("/copy")["backlog"], user.drain("results")) == (server, 5, [])
    server.kill()
    server.arguments = []
    server.start()
    eventually(lambda: user.call("/copy")["outputs"][0]["written"] == 5)
    assert sorted(json.loads(it["Body"])["n"] for it in user.drain("results")) == list(range(5))
