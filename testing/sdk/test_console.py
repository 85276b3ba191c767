"""The web console on a server of its own: keys, the demo, and what only one server has."""

import json
import re

from console_user import Admin, browser, fill, go, press, sees, submit, visit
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
    sees(page, "No topics or queues yet")
    expect(page.locator("html")).to_have_css("background-color", "rgb(246, 247, 247)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("html")).to_have_css("background-color", "rgb(15, 19, 20)")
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


def test_the_graphs_show_a_queues_past(server, visit):
    admin = Admin(server)
    admin.queue("busy")
    admin.send("queues busy", ["m"] * 30)
    points = eventually(lambda: (it := admin("queues busy history")["points"])[1:] and it)
    assert [points[0]["depth"], points[-1]["depth"]] == [0, 30]
    page = visit(server.endpoint, "queues/busy")
    depth = page.get_by_role("figure").filter(has_text="Depth")
    plot = depth.locator(".plot")
    for x, values in [(plot.bounding_box()["width"] - 1, ["30"]), (5, [])]:
        plot.hover(position={"x": x, "y": 30})
        expect(depth.locator("figcaption b")).to_have_text(values)

    def point(minute, second=0):
        return {
            "time": f"2020-01-01T10:{minute:02}:{second:02}Z",
            "depth": 1,
            "age_ms": 0,
            "rate_in": 0,
            "rate_out": 0,
        }

    points = [point(minute, second) for minute in (0, 4) for second in (0, 10, 20)]
    page.route(re.compile("/history"), lambda it: it.fulfill(json={"points": points}))
    page.reload()
    sees(page, "No readings from 2020-01-01 10:00:20 UTC to 2020-01-01 10:04:00 UTC.")
    expect(depth.locator("path.series-0:not(.area)")).to_have_count(2)


def test_a_jobs_page_names_its_files_and_their_store(make_server, visit):
    server = make_server("--memory", environment={"LAKE": "AccessKeyId=a;SecretAccessKey=b;Region=c"}).start()
    output = "kind = 'files'\nurl = 's3://bucket/rides'\ncredentials_env = 'LAKE'\nformat = 'csv'"
    Admin(server).job("lake", "SELECT n FROM events", output)
    Admin(server).job("local", "SELECT n FROM events", SQLITE)
    page = visit(server.endpoint, "jobs/lake")
    sees(page, "url s3://bucket/rides, format csv")
    go(page, "jobs/local")
    sees(page, "path out.db, table rows")
