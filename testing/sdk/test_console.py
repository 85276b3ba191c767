"""The web console on a server of its own: keys, the demo, outages, and what only one server has."""

import contextlib
import json
import os
import re
import signal
import sqlite3

from console_user import TOKYO, Admin, browser, figure, fill, go, press, sees, submit, visit
from databases import Postgres
from handlers import serving, trigger_file
from job_user import eventually
from keyed import KeyedServer, key_entry, secret_of
from playwright.sync_api import expect

__all__ = ["browser", "visit"]

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
SQLITE = "kind = 'sqlite'\npath = 'out.db'\ntable = 'rows'"


def sign_in(page, key, secret=None):
    fill(page, {"Key id": key, "Secret": secret or secret_of(key)})
    page.keyboard.press("Enter")


def test_a_key_is_asked_for_and_named_and_its_drafts_are_its_own(visit, tmp_path):
    keys = key_entry("admin", ["sqs:*", "fanwise:Describe"]) + key_entry("other")
    with KeyedServer(tmp_path, keys) as server:
        server.client("sqs").create_queue(QueueName="orders")
        page = visit(server.endpoint, "sql")
        sign_in(page, "admin", "mistaken")
        expect(page.get_by_role("alert")).to_contain_text("wrong")
        sign_in(page, "admin")
        sees(page, "Key admin")
        fill(page, {"Query": "SELECT private"})
        press(page, "button", "Sign out")
        sign_in(page, "admin")
        expect(page.get_by_label("Query")).to_have_value("SELECT private")

        go(page, "queues/orders")
        page.reload()
        expect(page.get_by_role("alert")).to_contain_text("fanwise:ReadMessages")
        press(page, "link", "Sign in with another key")
        sign_in(page, "other")
        sees(page, "No messages")
        go(page, "sql")
        expect(page.get_by_label("Query")).to_have_value("SELECT *\nFROM [orders]")

        server.config.write_text(server.config.read_text().replace(secret_of("other"), secret_of("new")))
        server.crash_and_restart()
        sees(page, "The key other was signed out: ")


def open_queue(page, name):
    press(page, "link", "Queues")
    press(page, "link", name)


def test_the_demo_fills_every_page(demo, visit):
    page = visit(demo.endpoint)
    prices = page.get_by_role("region", name="prices.fifo")
    expect(prices).to_contain_text('{"business":["retail"]}')
    expect(prices).to_contain_text("2 dead letters")
    expect(prices.get_by_role("link").first).to_contain_text(re.compile(r"[1-9][\d.]*/s in"))
    page.keyboard.press("/")
    page.keyboard.type("expenses")
    expect(page.locator(".branch")).to_have_count(1)

    press(page, "link", "Blocked groups")
    blocked = page.get_by_role("listitem").filter(has_text='"price":null').first
    expect(blocked).to_contain_text(re.compile(r"air-filter.*frees in \d+s.*received (once|\d times)"))

    open_queue(page, "wholesale.fifo")
    press(page, "link", "Live")
    expect(page.locator(".message").first).to_contain_text('"business":"wholesale"')

    press(page, "link", "Jobs")
    press(page, "link", "price-stats")
    press(page, "button", "Stop")
    expect(page.get_by_role("heading", level=1)).to_contain_text("stopped")
    press(page, "button", "Start")
    expect(page.get_by_role("heading", level=1)).to_contain_text("running")
    press(page, "link", "Try changes on recent messages")
    expect(page.get_by_label("Query")).to_have_value(re.compile("TumblingWindow"))
    page.wait_for_timeout(300)
    page.get_by_label("Query").press("Control+Enter")
    expect(page.get_by_role("columnheader", name="average")).to_be_visible()


def test_a_message_is_tested_published_found_and_purged_and_stays_text(server, visit):
    sns, sqs = server.client("sns"), server.client("sqs")
    topic = sns.create_topic(Name="orders")["TopicArn"]
    for size in ("small", "large"):
        sqs.create_queue(QueueName=size)
        queue = f"arn:aws:sqs:us-east-1:000000000000:{size}"
        policy = {"FilterPolicy": json.dumps({"size": [size, MARKUP]})}
        sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=queue, Attributes=policy)
    page = visit(server.endpoint, "topics")
    press(page, "link", "orders")
    page.get_by_label("Body").fill(json.dumps({"note": MARKUP, "id": 12345678901234567891}))
    page.get_by_label("Attribute name").fill("size")
    page.get_by_label("Attribute value").fill("small")
    press(page, "button", "Test filters")
    expect(page.get_by_text("It would reach 1 of 2 subscriptions")).to_be_visible()
    expect(page.locator(".reason")).to_contain_text("size")
    press(page, "button", "Publish")
    expect(page.get_by_text("Published to 1 of 2")).to_be_visible()

    open_queue(page, "small")
    page.locator("summary").press("Enter")
    expect(page.locator("pre").first).to_contain_text("<b>bold</b>")
    expect(page.locator("pre").first).to_contain_text("12345678901234567891")
    expect(page.locator("pre").last).to_contain_text('"Type": "Notification"')
    assert page.locator("main img, main pre b").count() == 0
    [message] = sqs.receive_message(QueueUrl="small", MessageSystemAttributeNames=["All"])["Messages"]
    assert message["Attributes"]["ApproximateReceiveCount"] == "1"

    press(page, "button", "Purge")
    press(page, "button", "Delete all messages")
    expect(page.get_by_text("Purged 1 message.")).to_be_visible()
    sees(page, "left the queue")


def test_a_new_user_is_led_to_a_first_delivered_message(server, visit):
    page = visit(server.endpoint)
    submit(page, "Create a topic", {"Name": "my orders"}, "Create")
    expect(page.get_by_label("Name", exact=True)).to_have_attribute("aria-invalid", "true")
    fill(page, {"Name": "orders"})
    press(page, "button", "Create")
    sees(page, "No subscriptions yet")
    press(page, "link", "Map")
    submit(page, "Subscribe a queue", {re.compile("^Queue"): "shipping"}, "Add")
    sees(page, "Added the subscription.")
    press(page, "link", "Publish a message")
    fill(page, {"Body": "hello"})
    press(page, "button", "Publish")
    sees(page, "Published to 1 of 1 subscription")
    press(page, "link", "shipping")
    expect(page.locator(".message")).to_contain_text("hello")


def test_dead_letters_are_redriven(demo, visit):
    page = visit(demo.endpoint)
    open_queue(page, "retail-dead.fifo")
    expect(page.locator(".message")).to_have_count(2)
    press(page, "button", "Redrive")
    press(page, "button", "Start moving")
    expect(page.get_by_text("Redrive completed: 2 of 2 messages moved.")).to_be_visible()
    expect(page.locator(".message")).to_have_count(0)


def test_the_page_follows_the_theme_and_says_when_it_is_stale(server, visit):
    page = visit(server.endpoint)
    sees(page, "No topics or queues yet")
    expect(page.locator("html")).to_have_css("background-color", "rgb(246, 247, 247)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("html")).to_have_css("background-color", "rgb(15, 19, 20)")
    admin = Admin(server)
    admin.queue("orders")
    admin.send("queues orders", ["m"])
    go(page, "queues/orders")
    expect(page.locator(".message")).to_have_count(1)
    counted = page.get_by_text(re.compile("Counted since .*: 1 enqueued")).inner_text()

    server.process.send_signal(signal.SIGSTOP)
    # Well before a request's own 30 seconds are over.
    expect(page.get_by_text("Not live")).to_be_visible(timeout=15_000)
    sees(page, "What you see is from")
    expect(page.locator(".figures")).to_have_css("opacity", "0.45")
    server.kill()
    press(page, "button", "Search")
    expect(page.locator("main").get_by_role("alert")).to_contain_text("not answering")
    server.start()
    expect(page.locator(".message")).to_have_count(1)
    expect(page.get_by_text("not answering")).to_have_count(0)
    restarted = page.get_by_text(re.compile("Counted since .*: 0 enqueued")).inner_text()
    assert restarted.split(": ")[0] > counted.split(": ")[0]


def test_a_failing_trigger_shows_on_the_map_and_on_its_queue(make_server, visit, tmp_path):
    with serving(lambda *_: 503) as url:
        (tmp_path / "fanwise.toml").write_text(trigger_file(url))
        server = make_server("--memory", "--config", tmp_path / "fanwise.toml").start()
        server.client("sqs").send_message(QueueUrl="orders", MessageBody="m")
        page = visit(server.endpoint)
        expect(page.get_by_text("trigger failing")).to_be_visible()
        open_queue(page, "orders")
        row = page.get_by_role("row").filter(has_text="ship")
        expect(row).to_contain_text(url)
        expect(row).to_contain_text("the handler answered 503")


def test_a_jobs_count_and_error_follow_its_table(server, visit):
    admin = Admin(server)
    admin.job("strict", "SELECT n FROM events", SQLITE)
    (server.data / "outputs").mkdir(exist_ok=True)
    with contextlib.closing(sqlite3.connect(server.data / "outputs/out.db", isolation_level=None)) as table:
        table.execute("CREATE TABLE rows (n INTEGER NOT NULL)")
        admin.send("topics strict", [{"n": None if n == 50 else n} for n in range(60)])
        page = visit(server.endpoint, "jobs/strict", **TOKYO)
        sees(page, "path out.db, table rows")
        press(page, "button", "Start")
        sees(page, re.compile(r"Retrying at [\d: -]+\+09:00"))
        press(page, "button", "Stop")
        sees(page, "It is stopped.")
        expect(figure(page, "Rows written")).to_have_text("50")
        server.crash_and_restart()
        assert admin("jobs strict")["outputs"][0]["written"] == 50

        table.execute("ALTER TABLE rows RENAME TO old")
        table.execute("CREATE TABLE rows AS SELECT * FROM old")
        press(page, "button", "Start")
        expect(figure(page, "Rows written")).to_have_text("60")
        expect(page.locator("main .notice.bad")).to_have_count(0)


def test_a_job_whose_database_hangs_is_waiting(make_server, visit):
    with contextlib.closing(Postgres()) as database:
        server = make_server("--memory", environment={"OUTPUT_URL": database.url()}).start()
        admin = Admin(server)
        admin.job("hung", "SELECT n FROM events", database.section("numbers"))
        admin("jobs hung start", {})
        row = visit(server.endpoint, "jobs").get_by_role("row").filter(has_text="hung")
        admin.send("topics hung", [{"n": 1}])
        eventually(lambda: admin("jobs hung")["outputs"][0]["written"])
        others = "backend_type = 'client backend' AND pid <> pg_backend_pid() AND application_name <> ''"
        [session] = database.execute(f"SELECT pid FROM pg_stat_activity WHERE {others}")
        os.kill(session["pid"], signal.SIGSTOP)
        try:
            admin.send("topics hung", [{"n": 2}])
            expect(row).to_contain_text(re.compile(r"waiting.*UTC: output output: no answer for \d+ s"))
        finally:
            os.kill(session["pid"], signal.SIGCONT)
        expect(row).to_contain_text("running")


def test_the_graphs_show_a_queues_past(server, visit):
    admin = Admin(server)
    admin.queue("busy")
    admin.send("queues busy", ["m"] * 30)
    eventually(lambda: len(admin("queues busy history")["points"]) > 1)
    page = visit(server.endpoint, "queues/busy")
    depth = page.get_by_role("figure").filter(has_text="Depth")
    plot = depth.locator(".plot")
    for x, value in [(plot.bounding_box()["width"] - 1, "30"), (5, "0")]:
        plot.hover(position={"x": x, "y": 30})
        expect(depth.locator("figcaption b")).to_have_text(value)


def test_a_jobs_page_names_its_files_and_their_store(make_server, visit):
    server = make_server("--memory", environment={"LAKE": "AccessKeyId=a;SecretAccessKey=b;Region=c"}).start()
    output = "kind = 'files'\nurl = 's3://bucket/rides'\ncredentials_env = 'LAKE'\nformat = 'csv'"
    Admin(server).job("lake", "SELECT n FROM events", output)
    sees(visit(server.endpoint, "jobs/lake"), "url s3://bucket/rides, format csv")
