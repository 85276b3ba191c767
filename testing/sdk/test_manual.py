"""Runs the manual's commands as written. CONTRIBUTING.md says how a page marks them."""

import os
import re
import shlex
import subprocess

import pytest
from harness import BINARY, ROOT

PAGES = [
    "README.md",
    "docs/audit-log.md",
    "docs/concepts.md",
    "docs/converting.md",
    "docs/declaring.md",
    "docs/export.md",
    "docs/install.md",
    "docs/job-history.md",
    "docs/migrating.md",
    "docs/oci-queue.md",
    "docs/operations.md",
    "docs/reloading.md",
    "docs/sns-sqs.md",
    "docs/testing.md",
    "docs/troubleshooting.md",
]
# Their output changes with the traffic.
DEMO_PAGES = ["docs/admin-api.md", "docs/console.md"]

BLOCK = re.compile(r"(?:^`(?P<file>\S+)`:\n\n)?^```(?P<kind>\w*)\n(?P<text>.*?)^```", re.M | re.S)
# The shell hands these lines to the test, which owns the server, and waits.
SERVER_LINE = re.compile(r"^(fanwise serve\b|# Kill the server here).*", re.M)
HANDED = "for the test: "


def read(page, endpoint, folder):
    """Writes the page's files, and gives its commands and what they print."""
    commands = output = ""
    for block in BLOCK.finditer((ROOT / page).read_text().replace("http://127.0.0.1:4566", endpoint)):
        if block["file"]:
            (folder / block["file"]).write_text(block["text"])
        elif block["kind"] == "sh":
            commands += block["text"]
        elif block["kind"] == "text":
            output += block["text"]
    return commands, output


def obey(line, server):
    if line.startswith("#"):
        server.crash_and_restart()
    else:
        assert server.stop() == 0
        server.arguments = shlex.split(line, comments=True)[2:]
        server.start()


def run(page, server, folder):
    """Gives what the page's commands print, and what it says that they print."""
    commands, expected = read(page, server.endpoint, folder)
    script = SERVER_LINE.sub(lambda line: f"echo {shlex.quote(HANDED + line[0])}; read", commands)
    environment = {
        "PATH": f"{BINARY.parent}:{os.environ['PATH']}",
        "LC_ALL": "C.UTF-8",
        "FANWISE_ENDPOINT": server.endpoint,
        # These keep a command that lacks its endpoint away from any real configuration or cloud.
        "HOME": str(folder),
        "AWS_EC2_METADATA_DISABLED": "true",
        "https_proxy": server.endpoint,
    }
    printed = ""
    command = ["timeout", "300", "bash", "-euo", "pipefail", "-c", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, cwd=folder, **pipes) as shell:
        for line in shell.stdout:
            if line.startswith(HANDED):
                obey(line.removeprefix(HANDED), server)
                print(file=shell.stdin, flush=True)
            else:
                printed += line
    assert shell.returncode == 0 and printed
    return printed, expected


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_print_what_the_page_says(page, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed, expected = run(page, server, tmp_path)
    assert printed == expected


@pytest.mark.parametrize("page", DEMO_PAGES)
def test_the_commands_work_on_the_demo(page, demo):
    printed, _ = run(page, demo, demo.folder)
    assert '"error"' not in printed
