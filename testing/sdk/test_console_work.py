"""Everyday work in the web console, on one server and on a cluster. Each test has names of its own."""

import contextlib
import json
import os
import re
import signal

import pytest
from console_user import TOKYO, Admin, browser, figure, fill, go, lose_answer, press, sees, submit, visit
from databases import Postgres
from handlers import serving
from job_user import eventually
from kafka_broker import Broker
from kafka_peers import Topic
from playwright.sync_api import expect

__all__ = ["browser", "visit"]

PHONE = {"viewport": {"width": 375, "height": 700}}


@pytest.fixture
def admin(deployment):
    return Admin(deployment)


@pytest.fixture
def open_at(deployment, visit):
    return lambda address, **options: visit(deployment.endpoint, address, **options)


@pytest.fixture
def receive(deployment):
    sqs = deployment.client("sqs")

    def take(queue, count=1):
        answer = sqs.receive_message(QueueUrl=queue, VisibilityTimeout=600, MaxNumberOfMessages=count)
        return [it["Body"] for it in answer.get("Messages", [])]

    return take


@pytest.fixture(scope="module")
def database():
    """It asks for no password, which a job's file could not hold."""
    with contextlib.closing(Postgres()) as postgres:
        rules = postgres.folder / "data/pg_hba.conf"
        rules.write_text(rules.read_text().replace("scram-sha-256", "trust"))
        postgres.execute("SELECT pg_reload_conf()")
        yield postgres


def queue_names(admin, text):
    return [it["name"] for it in admin("overview")["queues"] if text in it["name"]]


def search(page, text):
    fill(page, {"Search bodies": text})
    page.keyboard.press("Enter")


def run_query(page, query):
    fill(page, {"Query": query})
    page.keyboard.press("Control+Enter")
    expect(page.get_by_text("Running…")).to_have_count(0, timeout=120_000)


def test_queues_topics_and_filters_are_created_edited_and_deleted(admin, open_at):
    page = open_at("queues/life.fifo")
    submit(page, "Create it", {"Dead-letter queue": "life-dead", "Visibility": "99999"}, "Create")
    expect(page.get_by_label("Visibility")).to_have_attribute("aria-invalid", "true")
    assert queue_names(admin, "life") == []
    page.reload()
    submit(page, "Create it", {"Visibility": "45"}, "Create")
    sees(page, "After 5 receives to life-dead.fifo")
    submit(page, "Edit", {"Retention": "1", "Dead-letter queue": "life-other"}, "Save")
    sees(page, "There is no such queue yet, so it will be created.")
    expect(page.get_by_label("Retention")).to_have_attribute("aria-invalid", "true")
    assert sorted(queue_names(admin, "life")) == ["life-dead.fifo", "life.fifo"]
    fill(page, {"Retention": "3600", "Dead-letter queue": "life-dead.fifo"})
    press(page, "button", "Save")
    sees(page, "Retention 1h")
    sees(page, "Visibility 45s")

    go(page, "topics/lives.fifo")
    sees(page, "There is no topic lives.fifo")
    admin.topic("lives.fifo")
    submit(page, "Add a subscription", {re.compile("^Queue"): "life-new", "Filter policy": '{"a": 1}'}, "Add")
    expect(page.get_by_label("Filter policy")).to_have_attribute("aria-invalid", "true")
    assert queue_names(admin, "life-new") == []
    fill(page, {re.compile("^Queue"): "life.fifo", "Filter policy": '{"a": [1]}'})
    press(page, "button", "Add")
    sees(page, "Added the subscription.")
    press(page, "button", "Edit life.fifo")
    page.get_by_label("The filter reads").select_option("MessageBody")
    fill(page, {"Filter policy": '{"a": {"b": [1]}}'})
    press(page, "button", "Save")
    sees(page, '{"a": {"b": [1]}} on the body')
    submit(page, "Delete life.fifo", {}, "Delete")
    sees(page, "No subscriptions yet")
    submit(page, "Delete", {}, "Delete")
    sees(page, "Deleted lives.fifo.")

    admin.send("queues life.fifo", ["m"], group="g")
    go(page, "queues/life.fifo")
    expect(figure(page, "Waiting")).to_have_text("1")
    submit(page, "Delete", {}, "Delete with 1 message")
    sees(page, "Deleted life.fifo.")
    assert queue_names(admin, "life") == ["life-dead.fifo"]


def test_consumer_groups_are_made_disabled_and_marked(admin, open_at):
    page = open_at("topics")
    press(page, "button", "Create a topic")
    page.get_by_label("Type").select_option("oci")
    fill(page, {"Name": "bills"})
    press(page, "button", "Create")
    sees(page, "Created bills.")
    submit(page, "Add a consumer group", {"Name": "north", "Filter expression": ':shop = "north"'}, "Add")
    sees(page, "Added the consumer group.")
    press(page, "button", "Edit bills")
    page.get_by_label("Enabled").uncheck()
    press(page, "button", "Save")
    sees(page, "Saved the consumer group.")
    fill(page, {"Body": "x"})
    press(page, "button", "Test filters")
    sees(page, "The consumer group is disabled.")

    admin.send("topics bills", ["m"] * 7)
    go(page, "")
    expect(page.get_by_role("region", name="bills")).to_contain_text(re.compile("7 dropped.*disabled"))
    go(page, "queues")
    row = page.get_by_role("row").filter(has=page.get_by_role("link", name="bills", exact=True))
    expect(row).to_contain_text("disabled")
    expect(row.locator("[data-title=Dropped]")).to_have_text("7")
    press(page, "link", "bills/north-dlq")
    submit(page, "Redrive", {"Move to": "bills"}, "Start moving")
    sees(page, "The consumer group bills is disabled. Enable it first.")
    expect(page.get_by_role("alert")).to_contain_text("is disabled, so no one would get the messages")


@pytest.mark.parametrize("name", ["once", "once.fifo"])
def test_a_second_click_or_a_retry_publishes_nothing_twice(admin, open_at, name):
    admin.topic(name)
    admin.subscribe(name, name)
    page = open_at(f"topics/{name}")
    fill(page, {"Body": "one", "Group": "g"})
    page.get_by_role("button", name="Publish", exact=True).dblclick(delay=100)
    sees(page, "Published to 1 of 1")
    expect(page.get_by_role("button", name="Publish", exact=True)).to_be_disabled()

    fill(page, {"Body": "two"})
    lose_answer(page, "**/messages?*")
    press(page, "button", "Publish")
    sees(page, "It may have happened.")
    page.reload()
    press(page, "button", "Publish")
    sees(page, "Published to 1 of 1")
    assert admin.bodies(name) == ["one", "two"]
    press(page, "button", "Publish again")
    eventually(lambda: admin.bodies(name) == ["one", "two", "two"])


def test_a_discarded_duplicate_is_not_called_published(admin, open_at):
    admin.topic("twice.fifo")
    admin.subscribe("twice.fifo", "twice.fifo")
    page = open_at("")
    for address, verb in [("topics/twice.fifo", "Publish"), ("queues/twice.fifo/send", "Send")]:
        go(page, address)
        expect(page.get_by_role("button", name=verb, exact=True)).to_be_visible()
        fill(page, {"Body": verb, "Group": "g", "Deduplication id": verb})
        press(page, "button", verb)
        press(page, "button", f"{verb} again")
        sees(page, "Discarded as a duplicate")
        expect(page.get_by_text("reached", exact=True)).to_have_count(0)
    assert admin.bodies("twice.fifo") == ["Publish", "Send"]
    admin.send("topics twice.fifo", ["third"], group="g", dedup_id="order-77", subject="Invoice")
    press(page, "link", "Messages")
    for text in ["order-77", "nothing", "invoice"]:
        search(page, text)
        expect(page.locator(".message summary code")).to_have_text([] if text == "nothing" else ["third"])


def test_the_filter_test_refuses_what_publish_would_and_gives_the_real_reason(admin, open_at):
    admin.topic("tested.fifo")
    leaves = {"FilterPolicy": {"items": [{"exists": True}]}, "FilterPolicyScope": "MessageBody"}
    admin.subscribe("tested.fifo", "leaves", **leaves)
    admin.subscribe("tested.fifo", "values", **leaves | {"FilterPolicy": {"shop": ["north"]}})
    page = open_at("topics/tested.fifo")
    sees(page, "leaves")
    admin.subscribe("tested.fifo", "seals", FilterPolicy={"seal": [{"exists": True}]})
    sees(page, "seals")

    def test(values, kind="String"):
        fill(page, values)
        page.get_by_label("Attribute type").first.select_option(kind)
        press(page, "button", "Test filters")

    alert = page.get_by_role("alert")
    test({"Group": "g"})
    expect(alert).to_contain_text("must not be empty")
    test({"Body": '{"items": [{"sku": "a"}], "shop": {"name": "north"}}', "Group": ""})
    expect(alert).to_contain_text("MessageGroupId")
    expect(page.get_by_label("Group")).to_have_attribute("placeholder", "Required")
    expect(page.get_by_label("Group")).to_have_attribute("aria-invalid", "true")
    expect(page.get_by_label("Group")).to_be_focused()
    test({"Group": "g", "Attribute name": "seal"})
    expect(alert).to_contain_text("seal")
    test({"Attribute value": "abc"}, "Number")
    expect(alert).to_contain_text(re.compile("number", re.I))
    test({"Attribute value": "AQI="}, "Binary")
    expect(page.locator(".reason")).to_contain_text(["only the leaves", "only the leaves", "Binary"])

    press(page, "button", "Add an attribute")
    page.keyboard.type("seal")
    expect(page.locator(".reason")).to_have_count(0)
    press(page, "button", "Publish")
    expect(alert).to_contain_text('Two attributes are named "seal"')


def test_a_subscriptions_dead_letters_are_shown_and_redriven(admin, open_at):
    admin.topic("lost")
    admin.queue("lost-letters")
    admin.subscribe("lost", "lost-queue", RedrivePolicy={"deadLetterTargetArn": "lost-letters"})
    admin("queues lost-queue", method="DELETE")
    page = open_at("topics/lost")
    fill(page, {"Body": "m"})
    press(page, "button", "Publish")
    sees(page, "The copy goes to the dead-letter queue lost-letters.")
    go(page, "")
    fill(page, {"Find by name": "lost-letters"})
    expect(page.locator(".lane")).to_have_count(1)
    expect(page.get_by_role("region", name="lost")).to_contain_text("1 dead letter")
    go(page, "queues/lost-letters")
    submit(page, "Redrive", {}, "Start moving")
    expect(page.get_by_role("alert")).to_contain_text("lost-queue, which does not exist; create it")
    admin.queue("lost-queue")
    press(page, "button", "Start moving")
    sees(page, "Redrive completed: 1 of 1 message moved")
    assert admin.bodies("lost-queue") == ["m"]

    admin.send("queues lost-letters", ["stays", "again"])
    admin.subscribe("lost", "lost-copy")
    page.locator(".message summary").filter(has_text="again").press("Enter")
    page.locator(".message").get_by_role("button", name="Redrive").press("Enter")
    fill(page, {"Move to": "topic lost"})
    sees(page, "Every subscription and job of that topic gets a copy.")
    press(page, "button", "Redrive")
    sees(page, "Moved 1 message.")
    assert (admin.bodies("lost-letters"), admin.bodies("lost-copy")) == (["stays"], ["again"])


def test_a_poison_message_is_released_dead_lettered_redriven_and_deleted(admin, open_at, receive):
    admin.queue("work.fifo", dead="work-dead.fifo")
    admin.send("queues work.fifo", ["poison", "next"], group="g")
    assert receive("work.fifo") == ["poison"]
    page = open_at("blocked")
    fill(page, {"Find a queue": "work.fifo"})
    page.locator("summary").filter(has_text="poison").press("Enter")
    submit(page, "Release", {}, "Release")
    sees(page, "Released 1 message.")
    sees(page, "can be received again now")
    assert receive("work.fifo") == ["poison"]
    sees(page, "A consumer holds its first message, received 2 times")

    submit(page, "Dead-letter", {}, "Dead-letter")
    sees(page, '1 is held by a consumer. Try again with "Also if a consumer holds it"')
    assert receive("work.fifo") == []
    press(page, "button", "Close")
    press(page, "button", "Dead-letter")
    expect(page.get_by_label("Also if a consumer holds it")).not_to_be_checked()
    page.get_by_label("Also if a consumer holds it").check()
    press(page, "button", "Dead-letter")
    sees(page, "Dead-lettered 1 message.")
    assert receive("work.fifo") == ["next"]

    go(page, "queues/work-dead.fifo")
    page.locator(".message summary").press("Enter")
    page.locator(".message").get_by_role("button", name="Redrive").press("Enter")
    press(page, "button", "Redrive")
    sees(page, "left the queue")
    go(page, "queues/work.fifo")
    page.locator("summary").filter(has_text="poison").press("Enter")
    page.locator(".message").get_by_role("button", name="Delete").press("Enter")
    press(page, "button", "Delete")
    sees(page, "Deleted 1 message.")
    assert (admin.bodies("work.fifo"), receive("work.fifo")) == (["next"], [])


def test_a_queue_is_paged_searched_and_rid_of_all_that_is_found(admin, open_at):
    admin.queue("deep")
    page = open_at("queues/deep")
    sees(page, "No messages")
    admin.send("queues deep", [f'{{"order":{n},"who":"M\\u00fcller {n % 2}"}}' for n in range(47100, 47160)])
    expect(page.locator(".message")).to_have_count(50)
    expect(figure(page, "Waiting")).to_have_text("60")
    press(page, "button", "Next page")
    expect(page.locator(".message")).to_have_count(10)
    press(page, "button", "Previous page")
    expect(page.locator(".message")).to_have_count(50)
    for text in [' "order": 47123 ', admin("queues deep messages")["messages"][7]["id"][:8]]:
        search(page, text)
        sees(page, "1 message among 60 searched")
    search(page, "Müller 1")
    sees(page, "30 messages among 60 searched")
    go(page, "sql")
    page.go_back()
    page.reload()
    sees(page, "30 messages among 60 searched")

    press(page, "button", "Delete all found")
    sees(page, "30 messages found.")
    admin.send("queues deep", ["Müller 1, who came later"])
    press(page, "button", "Delete")
    sees(page, "Deleted 30 messages.")
    sees(page, "1 message among 31 searched")


def test_every_blocked_group_and_queue_can_be_reached(admin, open_at, receive):
    for number in range(11):
        admin.queue(f"held-{number}.fifo")
        groups = range(25 if number == 0 else 1)
        admin(
            f"queues held-{number}.fifo import",
            {"messages": [{"body": "m", "group": f"g{it}"} for it in groups]},
        )
        while receive(f"held-{number}.fifo", 10):
            pass
    page = open_at("blocked")
    fill(page, {"Find a queue": "held-"})
    sees(page, "1 to 10 of 11")
    press(page, "link", "See all 25")
    expect(page.locator(".groups > li")).to_have_count(20)
    press(page, "button", "Next page")
    expect(page.locator(".groups > li")).to_have_count(5)
    page.locator(".message summary").first.press("Enter")
    fill(page, {"Ask about one group": "nobody"})
    sees(page, 'Group "nobody" holds no messages.')
    expect(page.locator(".groups > li")).to_have_count(0)


def test_a_redrive_says_why_it_waits_fails_or_falls_short(admin, open_at, receive):
    admin.queue("source", dead="letters")
    admin.send("queues letters", ["sent straight here"])
    admin.send("queues source", ["a", "b"])
    admin("queues source messages dead-letter", {"all": True})
    page = open_at("queues/letters")
    submit(page, "Redrive", {}, "Start moving")
    sees(page, "Redrive failed: 2 of 3 messages moved")
    page.reload()
    sees(page, "name a destination")

    admin("queues source?force=true", method="DELETE")
    admin.queue("another")
    assert receive("letters") == ["sent straight here"]
    submit(page, "Redrive again", {"Move to": "another"}, "Start moving")
    sees(page, "1 message in flight or delayed must become visible first")
    submit(page, "Purge", {}, "Delete all messages")
    expect(page.locator(".notice.warn").filter(has_text="0 of 1")).to_contain_text("such as a purge")


def test_messages_are_exported_and_imported_once_each(admin, open_at, tmp_path):
    admin.queue("out.fifo")
    admin.queue("in.fifo")
    attributes = {"price": {"type": "Number", "value": "12.50"}, "seal": {"type": "Binary", "value": "AAH/"}}
    admin.send("queues out.fifo", [f'é\n"{n}"' for n in range(600)], group="g", attributes=attributes)
    page = open_at("queues/out.fifo")
    with page.expect_download() as download:
        submit(page, "Export", {}, "Export")
    lines, file = download.value.path().read_text().splitlines(), tmp_path / "messages.jsonl"

    def import_file(lines):
        file.write_text("\r\n".join(lines), encoding="utf-16")
        page.get_by_label("File", exact=True).set_input_files([])
        page.get_by_label("File", exact=True).set_input_files(file)
        press(page, "button", "Import")

    go(page, "queues/in.fifo")
    expect(page.get_by_role("heading", level=1)).to_contain_text("in.fifo")
    press(page, "button", "Import")
    import_file(["body,group", "a,g"])
    sees(page, 'Line 1: it is not JSON; an import takes JSON Lines such as {"body": "text"}')
    import_file(['{"body": "{\\"a\\": 1}", "group": "g", "attributes": {"body": 1, "a": 1, "a": 2}}'])
    sees(page, 'Line 1: "a" is given twice.')
    lose_answer(page, "**/import?*")
    import_file(lines)
    sees(page, "It may have happened.")
    page.reload()
    press(page, "button", "Import")
    import_file([*lines[:550], '{"body": "no group"}', *lines[551:]])
    expect(page.get_by_role("alert")).to_contain_text(re.compile("Line 551: .*550 messages went in"))
    expect(page.get_by_label("Go on after line 550")).to_be_checked()
    page.reload()
    press(page, "button", "Import")
    import_file(lines)
    sees(page, "Imported 600 messages.")
    assert admin.bodies("in.fifo") == admin.bodies("out.fifo")
    assert admin("queues in.fifo messages")["messages"][0]["attributes"] == attributes


def test_namesakes_are_told_apart_and_a_failing_endpoint_is_shown(admin, open_at):
    admin.topic("hooks")
    admin("queues", {"name": "twin", "region": "eu-west-1"})
    admin.queue("twin")
    with serving(lambda *_: 500) as url:
        for path in "ab":
            admin("topics hooks subscriptions", {"url": f"{url}/{path}"})
        page = open_at("topics/hooks")
        for path in "ab":
            item = page.get_by_role("listitem").filter(has_text=f"{url}/{path}")
            expect(item).to_contain_text(re.compile("unconfirmed.*The last post failed at .* answered 500"))
        page.locator("#problems summary").press("Enter")
        expect(page.locator("#problems").get_by_role("link", name="hooks")).to_have_count(2)
        admin("topics hooks?force=true", method="DELETE")
    go(page, "queues")
    sees(page, "twin (eu-west-1)")
    sees(page, "twin (us-east-1)")


def test_a_trial_says_what_it_read_and_moved_and_why_it_is_wrong(admin, open_at):
    admin.topic("readings.fifo")
    page = open_at("sql/nope")
    sees(page, "There is no job nope")
    go(page, "sql")
    alert = page.get_by_role("alert")
    run_query(page, "SELECT n\nFROM readings.fifo")
    expect(alert).to_contain_text(re.compile(r"Line 2.*in brackets", re.S))
    run_query(page, "SELECT n FROM reading")
    expect(alert).to_contain_text("did you mean [readings.fifo]?")
    run_query(page, "SELECT n FROM [readings.fifo]")
    sees(page, "for 15 minutes")

    events = [{"at": "2020-03-02T09:00:01Z", "n": n, "pad": "x" * 8000} for n in range(1010)]
    admin.send("topics readings.fifo", events, group="g")
    window = "GROUP BY SessionWindow(minute, 5, 60)"
    run_query(page, f"SELECT MIN(n) AS a, MAX(n) + 9007199254740000 AS b FROM [readings.fifo] {window}")
    expect(page.get_by_role("cell")).to_have_text(["10", "9007199254741009"])
    sees(
        page,
        re.compile("Read 1,000 messages of readings.fifo, which arrived from .* Earlier ones were left out"),
    )
    run_query(page, "SELECT pad FROM [readings.fifo] TIMESTAMP BY at WHERE n = 20")
    sees(page, "1,000 events got a later time than stated")
    sees(page, "Events may be 1h late and 10s out of order")
    page.locator("td summary").press("Enter")
    sees(page, "x" * 8000)

    submit(page, "Make it a job", {"Name": "my job"}, "Write the file")
    expect(page.get_by_label("Name", exact=True)).to_have_attribute("aria-invalid", "true")
    fill(page, {"Name": "my-job"})
    press(page, "button", "Write the file")
    file = page.get_by_label("The job's file")
    expect(file).to_have_value(re.compile('late = "1h"\nout_of_order = "10s"'))
    file.fill(re.sub(r"\[inputs.*\n.*", "", file.input_value()))
    press(page, "button", "Check")
    expect(alert).to_contain_text('[inputs."readings.fifo"]')


def test_a_jobs_whole_life(deployment, admin, open_at, fanwise):
    admin.topic("sales")
    page = open_at("sql", **TOKYO)
    fill(page, {"Query": "SELECT CAST(n AS bigint) AS n FROM sales"})
    submit(page, "Make it a job", {"Name": "totals"}, "Write the file")
    file = page.get_by_label("The job's file")
    text = re.sub(
        r"\[outputs.*", '[outputs.output]\nkind = "queue"\nqueue = "sums"\n', file.input_value(), flags=re.S
    )
    file.fill(text)
    press(page, "button", "Apply")
    press(page, "button", "Create the queue sums")
    sees(page, "Created the queue sums.")
    press(page, "button", "Apply")
    sees(page, "Created totals.")
    admin.send("topics sales", [{"n": "many" if n == 99 else n} for n in range(1300)])
    press(page, "button", "Start")
    sees(page, "Failed at")

    press(page, "link", "Correct the query")
    sees(page, "They end with the event that failed the job.")
    expect(page.get_by_role("alert")).to_contain_text("many")
    fill(page, {"Query": "SELECT TRY_CAST(n AS bigint) AS tried FROM sales"})
    page.go_back()
    submit(page, "Skip this event", {}, "Skip and start")
    expect(figure(page, "Rows written")).to_have_text("1,299")
    page.go_forward()
    page.reload()
    press(page, "button", "Use in the job")
    press(page, "button", "Apply")
    expect(page.locator(".query")).to_contain_text("AS tried")
    with page.expect_download() as download:
        press(page, "button", "Download")
    assert download.value.path().read_text() == text.replace(
        "CAST(n AS bigint) AS n", "TRY_CAST(n AS bigint) AS tried"
    )

    page.get_by_role("button", name="Stop").dblclick(delay=300)
    sees(page, "It is stopped.")
    page.keyboard.press("Enter")
    assert admin("jobs totals")["state"] == "stopped"
    # A time of the page means the same to a command.
    since = page.locator("[data-title='Kept since']").inner_text()
    assert (
        fanwise("job", "start", "totals", "--from", since, "--endpoint", deployment.endpoint).returncode == 0
    )
    expect(figure(page, "Rows written")).to_have_text("2,598")
    expect(figure(page, "Events read")).to_have_text("2,600")
    submit(page, "Start from…", {re.compile("^Time"): "2020-01-02 09:00"}, "Start")
    sees(page, re.compile(r"Input sales has been kept only since [\d-]+ [\d:.]+ \+09:00"))
    expect(page.get_by_role("dialog")).to_have_count(0)
    press(page, "button", "Start from…")
    fill(page, {re.compile("^Time"): "2999-01-02 09:00"})
    sees(page, re.compile("That is 2999-01-02 00:00:00 UTC, .* in the future"))
    press(page, "button", "Start")
    sees(page, "2999-01-02 09:00:00 +09:00, a time in the future")
    submit(page, "Delete", {}, "Delete")
    sees(page, "Deleted totals.")


def test_a_job_is_named_on_its_topic_and_its_page_follows_it(admin, open_at):
    admin.queue("copies")
    page = open_at("jobs/copier")
    sees(page, "There is no job copier")
    admin.job("copier", "SELECT 1 AS first FROM events", "kind = 'queue'\nqueue = 'copies'")
    sees(page, "AS first")
    admin.send("topics copier", [{}] * 3)
    go(page, "")
    lane = page.get_by_role("region", name="copier")
    expect(lane.locator(".card.jobs")).to_contain_text(re.compile("copier.*3 unread"))
    expect(lane).not_to_contain_text("dropped")
    go(page, "topics")
    row = page.get_by_role("row").filter(has_text="copier")
    expect(row.locator("[data-title=Jobs]")).to_have_text("copier")
    expect(row.locator("[data-title=Dropped]")).to_have_text("0")
    go(page, "jobs/copier")
    sees(page, "AS first")
    admin("jobs", json.loads(json.dumps(admin("jobs copier source")).replace("first", "second")))
    sees(page, "AS second")
    admin("jobs copier", method="DELETE")
    sees(page, "There is no job copier")
    expect(page.get_by_role("button", name="Stop")).to_have_count(0)


def test_a_job_takes_reference_data_as_a_spreadsheet_saves_it(admin, open_at):
    admin.queue("priced")
    admin.job("prices", "SELECT 1 AS one FROM events", "kind = 'queue'\nqueue = 'priced'")
    admin.send("topics prices", [{"item": "tür"}])
    page = open_at("job-file/prices")
    file = page.get_by_label("The job's file")
    query = "SELECT p.price FROM events e JOIN list p ON e.item = p.item"
    text = file.input_value().replace("SELECT 1 AS one FROM events", query)
    file.fill(f"{text}[references.list]\nfile = 'list.csv'")

    def add(encoding):
        content = "item;price\r\ntür;12\r\n".encode(encoding)
        page.get_by_label("Files to add").set_input_files(
            {"name": "list.csv", "mimeType": "", "buffer": content}
        )

    add("cp1252")
    sees(page, "The file list.csv is not UTF-8 text.")
    add("utf-8-sig")
    expect(page.get_by_label("list.csv")).to_be_visible()
    press(page, "button", "Apply")
    press(page, "button", "Start")
    eventually(lambda: admin.bodies("priced") == ['{"price":12}'])


def test_long_names_fit_a_phone(admin, open_at, receive):
    name, job = "w" * 75 + ".fifo", "j" * 64
    admin.topic(name)
    admin.subscribe(name, name, FilterPolicy={"a" * 99: ["b" * 99]})
    admin.send(f"queues {name}", ["m" * 999], group="g" * 128)
    admin.job(job, f"SELECT 1 AS {'c' * 60} FROM events", f"kind = 'queue'\nqueue = '{name}'")
    receive(name)
    page = open_at("", **PHONE)

    def fits():
        boxes = page.locator("html, .scrolls, dialog")
        return boxes.evaluate_all("all => all.every(it => it.scrollWidth <= it.clientWidth)")

    queue = f"queues/{name}"
    for address in [
        "",
        "topics",
        "queues",
        "blocked",
        f"topics/{name}",
        f"jobs/{job}",
        f"{queue}/why",
        queue,
    ]:
        go(page, address)
        if address == "blocked":
            fill(page, {"Find a queue": "www"})
        sees(page, name)
        assert fits(), address
    page.locator(".message summary").press("Enter")
    expect(page.locator(".message pre")).to_have_text("m" * 999)
    assert fits()
    press(page, "button", "Purge")
    sees(page, f"Purge {name}?")
    assert fits()


def test_a_long_list_is_searched_sorted_and_paged_by_the_server(admin, open_at):
    admin.topic("wide")
    for number in range(1, 28):
        admin.subscribe("wide", f"wide-{number}", FilterPolicy={"n": [str(number)]})
    admin.send("queues wide-12", ["m"] * 5)
    page = open_at("queues")
    names = page.locator("td.name")
    fill(page, {"Find by name": "WIDE-1"})
    expect(names).to_have_text([f"wide-{it}" for it in [1, *range(10, 20)]])
    with page.expect_response(lambda it: '"sort":"waiting"' in (it.request.post_data or "")) as answer:
        press(page, "button", "Waiting")
    expect(names.first).to_have_text("wide-12")
    assert len(answer.value.json()["queues"]) == 11

    go(page, "")
    expect(page.get_by_role("region", name="wide", exact=True)).to_contain_text("2 more")
    go(page, "topics/wide")
    press(page, "button", "Next page")
    sees(page, "21 to 27 of 27")
    fill(page, {"Body": "m", "Attribute name": "n", "Attribute value": "26"})
    press(page, "button", "Test filters")
    expect(page.locator(".verdicts > li").first).to_contain_text(re.compile("wide-26.*would reach"))


def test_a_trial_reads_the_latest_of_a_queue_whichever_shards_hold_them(admin, open_at):
    admin.queue("spread.fifo", DeduplicationScope="messageGroup")
    admin.send("queues spread.fifo", [{"n": n} for n in range(1010)], group="g")
    page = open_at("sql")
    run_query(
        page, "SELECT MIN(n) AS a, MAX(n) AS b FROM [spread.fifo] GROUP BY SessionWindow(minute, 5, 60)"
    )
    expect(page.get_by_role("cell")).to_have_text(["10", "1009"])
    sees(page, "Earlier ones were left out")


def test_a_trial_reads_the_latest_records_of_a_kafka_input(admin, open_at):
    with contextlib.closing(Broker()) as broker:
        topic = Topic(broker)
        topic.send(0, [{"n": n, "pad": "x" * 5000} for n in range(1010)])
        admin.queue("ridden")
        query = "SELECT MIN(n) AS a, MAX(n) AS b FROM rides GROUP BY SessionWindow(minute, 5, 60)"
        rides = f"[inputs.rides]\nkafka = 'rides'\nurl = '{topic.url}'"
        output = "[outputs.output]\nkind = 'queue'\nqueue = 'ridden'"
        admin("jobs", {"toml": f"name = 'rides'\nquery = '{query}'\n{rides}\n{output}"})
        eventually(lambda: admin("sql", {"query": query, "job": "rides"})["inputs"][0]["bound"], pause=0.5)
        page = open_at("sql/rides")
        expect(page.get_by_role("cell")).to_have_text(["10", "1009"])
        sees(page, re.compile("Read 1,000 messages of rides, .* Earlier ones were left out"))
        admin("jobs rides", method="DELETE")


def test_a_jobs_count_and_error_follow_its_table(admin, open_at, database):
    database.execute("DROP TABLE IF EXISTS strict; CREATE TABLE strict (n BIGINT NOT NULL)")
    url = f"postgres://test@127.0.0.1:{database.port}/test"
    admin.job("strict", "SELECT n FROM events", f"kind = 'postgres'\nurl = '{url}'\ntable = 'strict'")
    admin.send("topics strict", [{"n": None if n == 50 else n} for n in range(60)], group="g")
    page = open_at("jobs/strict", **TOKYO)
    sees(page, "table strict")
    press(page, "button", "Start")
    sees(page, re.compile(r"Retrying at [\d: -]+\+09:00"))
    press(page, "button", "Stop")
    sees(page, "It is stopped.")
    expect(figure(page, "Rows written")).to_have_text(str(len(database.rows("strict"))))
    expect(figure(page, "Rows written")).to_have_text("50")

    database.execute("ALTER TABLE strict ALTER n DROP NOT NULL")
    press(page, "button", "Start")
    expect(figure(page, "Rows written")).to_have_text("60")
    expect(page.locator("main .notice.bad")).to_have_count(0)
    sees(page, re.compile(r"An earlier error, at [\d: -]+\+09:00"))

    go(page, "jobs")
    row = page.get_by_role("row").filter(has_text="strict")
    others = "backend_type = 'client backend' AND pid <> pg_backend_pid() AND application_name <> ''"
    [session] = database.execute(f"SELECT pid FROM pg_stat_activity WHERE {others}")
    os.kill(session["pid"], signal.SIGSTOP)
    try:
        admin.send("topics strict", [{"n": 60}])
        expect(row).to_contain_text(re.compile(r"waiting.*09:00: output output: no answer for \d+ s"))
    finally:
        os.kill(session["pid"], signal.SIGCONT)
    expect(row).to_contain_text("running")
    admin("jobs strict", method="DELETE")


def test_an_outage_shows_and_after_a_restart_nothing_is_done_twice_or_miscounted(deployment, admin, open_at):
    admin.queue("lasting")
    admin.queue("cast")
    admin.job("broken", "SELECT CAST(n AS bigint) AS n FROM events", "kind = 'queue'\nqueue = 'cast'")
    admin.send("topics broken", [{"n": "many" if n == 50 else n} for n in range(60)], group="g")
    admin("jobs broken start", {})
    eventually(lambda: admin("jobs broken")["state"] == "failed")
    page = open_at("queues/lasting/send")
    fill(page, {"Body": "once"})
    lose_answer(page, "**/messages?*")
    press(page, "button", "Send")
    sees(page, "It may have happened.")
    counted = page.get_by_text(re.compile("Counted since .*: 1 enqueued")).inner_text()

    servers = getattr(deployment, "nodes", [deployment])
    for server in servers:
        server.process.send_signal(signal.SIGSTOP)
    try:
        # Well before a request's own 30 seconds are over.
        expect(page.get_by_text("Not live")).to_be_visible(timeout=15_000)
        sees(page, "What you see is from")
        expect(page.locator(".figures")).to_have_css("opacity", "0.45")
    finally:
        for server in servers:
            server.kill()
    press(page, "link", "Messages")
    expect(page.get_by_role("alert").last).to_contain_text(re.compile("not answering|answered 50"))
    for server in servers:
        server.start()
    expect(page.locator(".message")).to_have_count(1)
    expect(page.get_by_text(re.compile("not answering|Not live"))).to_have_count(0)
    restarted = page.get_by_text(re.compile("Counted since .*: 0 enqueued")).inner_text()
    assert restarted.split(": ")[0] > counted.split(": ")[0]
    sees(page, re.compile("No readings before .* UTC, when the (server started|cluster's leader took over)"))

    press(page, "link", "Send")
    press(page, "button", "Send")
    sees(page, "Sent as")
    assert admin.bodies("lasting") == ["once"]
    go(page, "jobs/broken")
    expect(figure(page, "Rows written")).to_have_text(str(len(admin.bodies("cast"))))
    expect(figure(page, "Rows written")).to_have_text("50")
