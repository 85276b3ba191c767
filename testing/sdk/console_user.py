"""Headless Chromium on a server's console, and the admin API to set the scene and check the outcome."""

import json
import shutil
import urllib.parse
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
TOKYO = {"timezone_id": "Asia/Tokyo"}

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        # The full browser draws a window with its toolbars for each context, which takes seconds of CPU.
        program = shutil.which("chromium-headless-shell")
        chromium = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser):
    """Opens a server's console. The test fails on a script error, a policy breach or a request elsewhere."""
    contexts, faults = [], []

    def note_error(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def open_page(endpoint, address="", **options):
        contexts.append(browser.new_context(ignore_https_errors=True, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda it: faults.append(it.stack))
        page.on("console", note_error)
        page.on("request", lambda it: it.url.startswith(f"{endpoint}/") or faults.append(it.url))
        page.goto(f"{endpoint}/console#/{address}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def press(scope, role, name):
    """By keyboard. A dialog hides the rest of the page."""
    dialog = scope.get_by_role("dialog")
    target = (dialog if dialog.count() else scope).get_by_role(role, name=name, exact=True).first
    expect(target).to_be_enabled()
    target.press("Enter")


def go(page, address):
    page.evaluate("it => location.hash = `#/${it}`", address)


def fill(page, values):
    dialog = page.get_by_role("dialog")
    for label, value in values.items():
        (dialog if dialog.count() else page).get_by_label(label).first.fill(value)


def submit(page, opener, values, verb):
    """Opens a dialog, fills it in and confirms it."""
    expect(page.get_by_role("dialog")).to_have_count(0)
    press(page, "button", opener)
    expect(page.get_by_role("dialog")).to_be_visible()
    fill(page, values)
    press(page, "button", verb)


def sees(scope, text):
    expect(scope.get_by_text(text).first).to_be_visible()


def figure(page, label):
    return page.locator(f".figures > div:has(> dt:text-is('{label}')) > dd")


def lose_answer(page, pattern):
    """The next request that matches reaches the server, and its answer does not come back."""

    def lose(route):
        route.fetch()
        route.abort()

    page.route(pattern, lose, times=1)


class Admin:
    """The admin API. A path's steps are separated by spaces, since names may hold slashes."""

    def __init__(self, server):
        self.endpoint = server.endpoint

    def __call__(self, path, body=None, method=None):
        steps = "/".join(urllib.parse.quote(it, safe="?=&") for it in path.split(" "))
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.endpoint}/admin/{steps}", data, headers, method=method)
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)

    def queue(self, name, dead=None, receives=9, **settings):
        if dead:
            self.queue(dead)
            settings["RedrivePolicy"] = {"deadLetterTargetArn": dead, "maxReceiveCount": receives}
        self("queues", {"name": name, "settings": settings})

    def topic(self, name, oci=False):
        return self("topics", {"name": name, "oci": oci})["id"]

    def subscribe(self, topic, queue, **settings):
        self.queue(queue)
        settings = {"RawMessageDelivery": True} | settings
        self(f"topics {topic} subscriptions", {"queue": queue, "settings": settings})

    def send(self, path, bodies, **fields):
        drafts = [{"body": it if isinstance(it, str) else json.dumps(it), **fields} for it in bodies]
        for start in range(0, len(drafts), 100):
            self(f"{path} import", {"messages": drafts[start:][:100]})

    def bodies(self, queue):
        return [it["body"] for it in self(f"queues {queue} messages?limit=1000")["messages"]]

    def job(self, name, query, output, more=""):
        """A job on the new topic `name`, which its query calls `events`."""
        self.topic(name)
        sections = f"[inputs.events]\ntopic = '{name}'\n[outputs.output]\n{output}\n{more}"
        self("jobs", {"toml": f"name = '{name}'\nquery = '''\n{query}\n'''\n{sections}"})
