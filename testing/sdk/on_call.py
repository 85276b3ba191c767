"""What someone on call does with a server: runs its commands, and reads its metrics and its audit log."""

import contextlib
import json
import os
import queue
import re
import subprocess
import urllib.request

from handlers import serving
from harness import BINARY
from keyed import KeyedServer, secret_of


def command(server, *arguments, key="admin", **options):
    """Runs `fanwise` against the server, with a key if it has keys."""
    environment = os.environ | {"FANWISE_ENDPOINT": server.endpoint}
    if isinstance(server, KeyedServer):
        environment |= {"FANWISE_ACCESS_KEY_ID": key, "FANWISE_SECRET_ACCESS_KEY": secret_of(key)}
        environment |= {"SSL_CERT_FILE": server.certificate}
    line = [BINARY, *map(str, arguments)]
    return subprocess.run(line, env=environment, capture_output=True, text=True, timeout=90, **options)


def changes(server, *arguments):
    """What `reload` or `config check` reports, a change a line."""
    run = command(server, *arguments, "--json")
    assert run.returncode == 0, run.stderr
    return [f"{it['resource']} {it['effect']}" for it in json.loads(run.stdout)["changes"]]


def problems(server):
    """The problems of `fanwise status`, by kind."""
    run = command(server, "status", "--json")
    found = json.loads(run.stdout)["problems"]
    assert run.returncode == (1 if found else 0) and all(it["cure"] for it in found)
    return {it["kind"]: it for it in found}


def metric(server, name, **labels):
    """The sum of the series that have these labels, or None if none does."""
    if isinstance(server, KeyedServer):
        page = server.fetch("/metrics", key="admin")[1]
    else:
        with urllib.request.urlopen(f"{server.endpoint}/metrics", timeout=60) as response:
            page = response.read().decode()
    series = re.findall(rf"^fanwise_{name}(\{{.*\}})? (\S+)$", page, re.M)
    wanted = [f'{label}="{value}"' for label, value in labels.items()]
    values = [float(value) for own, value in series if all(it in own for it in wanted)]
    return sum(values) if values else None


def audit_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@contextlib.contextmanager
def webhook(sns, status=200):
    """An endpoint that confirms through the client `sns()`. Gives its URL, and a queue of what it is sent."""
    received = queue.Queue()

    def answer(post, _):
        if post["Type"] == "SubscriptionConfirmation":
            sns().confirm_subscription(TopicArn=post["TopicArn"], Token=post["Token"])
            received.put("confirmed")
            return 200
        received.put(post["Message"])
        return status

    with serving(answer) as url:
        yield url, received
