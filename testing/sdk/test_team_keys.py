"""A key that may describe only some resources finds just those in the listings."""

import json
import os

import pytest
from aws_helpers import Queue, subscribe
from console_user import browser, fill, go, sees, visit
from keyed import KeyedServer, key_entry, secret_of

__all__ = ["browser", "visit"]

NO_PAY = 'deny = [{ actions = ["fanwise:Describe"], resources = ["pay-*", "job/pay-*"] }]'


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    keys = (
        key_entry("admin")
        + key_entry("shop", resources=["shop-*", "job/shop-*"])
        + key_entry("most", more=NO_PAY)
        + key_entry("sender", ["sqs:*"], ["shop-*"])
    )
    for team in "shop", "pay":
        keys += f'[queues.{team}-idle]\n[triggers.{team}-ship]\nqueue = "{team}-idle"\nurl = "http://127.0.0.1:9/"\n'
    with KeyedServer(tmp_path_factory.mktemp("keyed"), keys, 'push_hosts = ["127.0.0.1"]') as server:
        sns = server.client("sns")
        for team in "shop", "pay":
            queue = Queue(server.client("sqs"), f"{team}-orders")
            subscribe(sns, sns.create_topic(Name=f"{team}-news")["TopicArn"], "sqs", queue.arn)
            job = f"name = '{team}-copy'\nquery = 'SELECT * FROM i'\ninputs.i.topic = '{team}-news'\n"
            job += f"outputs.output = {{ kind = 'queue', queue = '{team}-orders' }}"
            assert server.fetch("/admin/jobs", "POST", "admin", body={"toml": job})[0] == 200
        yield server


@pytest.mark.parametrize("key", ["shop", "most"])
def test_listings_hold_the_teams_part_and_no_word_of_the_rest(keyed, fanwise, key):
    overview, jobs = (keyed.fetch(f"/admin/{it}", key=key)[1] for it in ("overview", "jobs"))
    counts = {name: len(it) for name, it in json.loads(overview).items() if isinstance(it, list)}
    assert counts == {"topics": 1, "queues": 2, "subscriptions": 1, "triggers": 1, "jobs": 1}
    variables = {"FANWISE_ACCESS_KEY_ID": key, "FANWISE_SECRET_ACCESS_KEY": secret_of(key)}
    variables |= {"FANWISE_ENDPOINT": keyed.endpoint, "SSL_CERT_FILE": keyed.certificate}
    page = keyed.fetch("/admin/list", "POST", key, body={"list": "map", "with": ["pay-orders", "pay-copy"]})[
        1
    ]
    assert (json.loads(page)["totals"]["queues"], json.loads(page)["partial"]) == (2, True)
    for listing in overview, jobs, page, fanwise("ls", env=os.environ | variables).stdout:
        assert "shop-copy" in listing and "pay-" not in listing


def test_the_console_shows_the_teams_part(keyed, visit):
    page = visit(keyed.endpoint, "queues")
    fill(page, {"Key id": "shop", "Secret": secret_of("shop")})
    page.keyboard.press("Enter")
    for address, own in (
        ("queues", "shop-idle"),
        ("topics", "shop-news"),
        ("jobs", "shop-copy"),
        ("", "shop-idle"),
    ):
        go(page, address)
        sees(page, own)
        assert "pay-" not in page.content()


def test_a_key_for_everything_sees_everything_and_one_that_may_describe_nothing_is_refused(keyed):
    whole = json.loads(keyed.fetch("/admin/overview", key="admin")[1])
    assert (len(whole["queues"]), whole.get("partial")) == (4, None)
    assert keyed.fetch("/admin/overview", key="sender")[0] == 403


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("queues/{}-orders", None),
        ("topics/{}-news/tail", None),
        ("subscriptions/{0}-news%2F{0}-orders/settings", None),
        ("jobs/{}-copy", None),
        ("queues/shop-orders/redrive", "{}-orders"),
    ],
)
def test_a_refusal_does_not_tell_whether_another_teams_resource_exists(keyed, path, body):
    def refusal(team):
        sent = body and {"to": body.format(team)}
        status, text = keyed.fetch(
            f"/admin/{path.format(team)}", "POST" if body else "GET", "shop", body=sent
        )
        return status, text.replace(team, "TEAM")

    assert refusal("pay") == refusal("nobody") and refusal("pay")[0] == 403
