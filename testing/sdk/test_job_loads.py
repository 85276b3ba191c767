"""Slow jobs and trials, and a server that runs no job."""

import contextlib
import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor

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
    assert "--pause-jobs" in user.waiting("copy")["message"]
    assert server.stop() == 0
    assert (server.start(), user.call("/copy")["backlog"], user.drain("results")) == (server, 5, [])
    server.kill()
    server.arguments = []
    server.start()
    eventually(lambda: user.call("/copy")["outputs"][0]["written"] == 5)
    assert sorted(json.loads(it["Body"])["n"] for it in user.drain("results")) == list(range(5))
