"""Topics, queues, subscriptions and jobs declared in the configuration file."""

import json
import urllib.request

import pytest
from oci_user import OciUser, contents, message

FILE = """\
[topics."prices.fifo"]
ContentBasedDeduplication = true
ArchivePolicy = { MessageRetentionPeriod = 30 }
tags = { team = "shop" }

[queues."retail.fifo"]
VisibilityTimeout = 60
RedrivePolicy = { deadLetterTargetArn = "unsold.fifo", maxReceiveCount = 5 }
tags = { team = "retail" }

[queues."unsold.fifo"]
[queues.events]
[queues.rows]

[[subscriptions]]
topic = "prices.fifo"
queue = "retail.fifo"
RawMessageDelivery = true
FilterPolicy = { business = ["retail"] }

[oci_queues.billing]
retentionInSeconds = 600
visibilityInSeconds = 120
isPrimaryConsumerGroupEnabled = false

[oci_queues.billing.consumerGroups.expenses]
filter = ':team = "exec"'

[[jobs]]
file = "job.toml"
"""
JOB = """\
name = "double"
query = "SELECT n * 2 AS n FROM events"
inputs.events = { queue = "events" }
outputs.output = { kind = "queue", queue = "rows" }
"""
TOPIC = "arn:aws:sns:us-east-1:000000000000:prices.fifo"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "job.toml").write_text(JOB)
    (tmp_path / "fanwise.toml").write_text(FILE)
    return tmp_path / "fanwise.toml"


def edit(file, *replacements):
    text = file.read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new, 1)
    file.write_text(text)


def restart(server):
    assert server.stop() == 0
    server.start()


def billing(user):
    (queue,) = user.admin.list_queues().data.items
    groups = user.admin.list_consumer_groups(queue_id=queue.id).data.items
    return queue.id, {it.display_name: it.id for it in groups}


def everything(server):
    sns, sqs, user = server.client("sns"), server.client("sqs"), OciUser(server.endpoint)
    queue, groups = billing(user)
    with urllib.request.urlopen(f"{server.endpoint}/admin/jobs") as answer:
        jobs = [(it["name"], it["state"], it["modified"]) for it in json.load(answer)["jobs"]]
    names = [url.rsplit("/")[-1] for url in sqs.list_queues()["QueueUrls"]]
    return {
        "topics": [sns.get_topic_attributes(**it)["Attributes"] for it in sns.list_topics()["Topics"]],
        "queues": [
            sqs.get_queue_attributes(QueueUrl=it, AttributeNames=["All"])["Attributes"] for it in names
        ],
        "subscriptions": [
            sns.get_subscription_attributes(SubscriptionArn=it["SubscriptionArn"])["Attributes"]
            for it in sns.list_subscriptions()["Subscriptions"]
        ],
        "billing": user.admin.get_queue(queue).headers["etag"],
        "groups": {name: user.admin.get_consumer_group(it).headers["etag"] for name, it in groups.items()},
        "jobs": jobs,
    }


def publish(sns, *businesses):
    for business in businesses:
        attributes = {"business": {"DataType": "String", "StringValue": business}}
        sns.publish(TopicArn=TOPIC, Message=business, MessageGroupId="a", MessageAttributes=attributes)


def bodies(sqs, queue, wait=0):
    answer = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10, WaitTimeSeconds=wait)
    return [it["Body"] for it in answer.get("Messages", [])]


def test_what_is_declared_works_and_a_restart_changes_nothing(make_server, file):
    server = make_server("--config", file).start()
    before = everything(server)
    restart(server)
    assert everything(server) == before

    sns, sqs, user = server.client("sns"), server.client("sqs"), OciUser(server.endpoint)
    publish(sns, "wholesale", "retail")
    assert bodies(sqs, "retail.fifo") == ["retail"]
    assert sqs.list_queue_tags(QueueUrl="retail.fifo")["Tags"] == {"team": "retail"}
    assert sns.list_tags_for_resource(ResourceArn=TOPIC)["Tags"] == [{"Key": "team", "Value": "shop"}]
    assert len(sqs.list_dead_letter_source_queues(QueueUrl="unsold.fifo")["queueUrls"]) == 1
    queue, groups = billing(user)
    user.put(queue, message("jet", team="exec"), message("pens", team="office"))
    assert contents(user.get(queue, groups["expenses"])) == ["jet"]
    assert user.counts(queue) == (0, 0, 0)
    sqs.send_message(QueueUrl="events", MessageBody='{"n": 21}')
    assert bodies(sqs, "rows", wait=20) == ['{"n":42}']


def test_changes_are_applied_and_a_removed_setting_or_resource_stays(make_server, file):
    server = make_server("--config", file).start()
    sns, sqs, user = server.client("sns"), server.client("sqs"), OciUser(server.endpoint)
    publish(sns, "retail")
    edit(
        file,
        ("Period = 30", "Period = 40"),
        ("VisibilityTimeout = 60", "VisibilityTimeout = 90"),
        ('["retail"]', '["wholesale"]'),
        ("visibilityInSeconds = 120", "visibilityInSeconds = 7"),
        ('"exec"', '"office"'),
    )
    edit(file.with_name("job.toml"), ("n * 2", "n * 3"))
    restart(server)
    changed = everything(server)
    file.write_text('[[subscriptions]]\ntopic = "prices.fifo"\nqueue = "retail.fifo"\n')
    restart(server)
    assert everything(server) == changed

    assert changed["topics"][0]["ArchivePolicy"] == '{"MessageRetentionPeriod":40}'
    assert changed["queues"][1]["VisibilityTimeout"] == "90"
    publish(sns, "wholesale")
    assert bodies(sqs, "retail.fifo") == ["retail", "wholesale"]
    queue, groups = billing(user)
    assert user.admin.get_queue(queue).data.visibility_in_seconds == 7
    assert user.admin.get_consumer_group(groups["expenses"]).data.filter == ':team = "office"'
    sqs.send_message(QueueUrl="events", MessageBody='{"n": 1}')
    assert bodies(sqs, "rows", wait=20) == ['{"n":3}']


# What to replace, with what, and part of the refusal, which must name the last line of the replacement.
MISTAKES = [
    ("ContentBasedDeduplication = true", "Colour = 1", "Unknown Attribute Colour"),
    ("ContentBasedDeduplication = true", "FifoTopic = false", "never changes"),
    ("Period = 30", "Period = 29", "would delete messages"),
    ("VisibilityTimeout = 60", "VisibilityTimeout = 99999", "VisibilityTimeout"),
    ("VisibilityTimeout = 60", "FifoQueue = false", "never changes"),
    ('Arn = "unsold.fifo"', 'Arn = "rows"', "same type"),
    ('Arn = "unsold.fifo"', 'Arn = "nowhere.fifo"', "does not exist"),
    ("[queues.events]", "[queues.events.fifo]", "needs quotes"),
    ("[queues.events]", '[queues."no spaces"]', "alphanumeric"),
    ('topic = "prices.fifo"', 'topic = "prises.fifo"', "does not exist"),
    ('queue = "retail.fifo"', 'queue = "retale.fifo"', "does not exist"),
    ('queue = "retail.fifo"', 'url = "http://user:hidden@127.0.0.1/"', "protocol"),
    ('["retail"]', '"retail"', "FilterPolicy"),
    ("RawMessageDelivery = true", "ReplayPolicy = {}", "starts a replay"),
    ("retentionInSeconds = 600", "retentionInSeconds = 60", "fixed when"),
    ("retentionInSeconds = 600", 'compartmentId = "other"', "another compartment"),
    ("visibilityInSeconds = 120", "visibilityInSeconds = 0", "visibilityInSeconds"),
    ("visibilityInSeconds = 120", "visibility = 1", "unknown field"),
    (':team = "exec"', ":team =", "filter"),
    ("consumerGroups.expenses", "consumerGroups.Expenses", "already has"),
    ('"job.toml"', '"missing.toml"', "cannot read"),
    ('"job.toml"', '"bad.toml"', "bad.toml, line 4: the queue nowhere does not exist"),
    ('"job.toml"', '"job.toml"\n[[jobs]]\nfile = "job.toml"', "double"),
]


def test_a_mistake_is_named_with_its_line_and_changes_nothing(make_server, fanwise, file):
    server = make_server("--config", file).start()
    before = everything(server)
    assert server.stop() == 0
    file.with_name("bad.toml").write_text(JOB.replace('"rows"', '"nowhere"'))
    for old, new, cause in MISTAKES:
        text = f"[topics.early]\n{FILE}"
        line = 1 + (text[: text.index(old)] + new).count("\n")
        file.write_text(text.replace(old, new, 1))
        run = fanwise("serve", "--data", server.data, "--listen", "127.0.0.1:0", "--config", file)
        assert run.returncode == 1
        assert f"fanwise.toml:{line}: " in run.stderr and cause in run.stderr, new
        assert "hidden" not in run.stderr
    server.arguments = []
    assert everything(server.start()) == before
