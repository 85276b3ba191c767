"""Every SQS operation through boto3. Also run with a boto3 that speaks Query."""

import json
import os

import pytest
from aws_helpers import Queue, bodies, error_code, wait_for


@pytest.fixture
def sqs(server):
    return server.client("sqs")


def test_this_boto3_speaks_the_protocol_under_test(sqs):
    assert sqs.meta.service_model.protocol == os.environ.get("EXPECTED_SQS_PROTOCOL", "json")


def test_queues_are_listed_in_pages_configured_and_deleted(server, sqs):
    urls = [Queue(sqs, f"page-{number:02}").url for number in range(12)]
    other = Queue(sqs, "other", DelaySeconds=3)
    assert (
        other.url
        == f"{server.endpoint}/000000000000/other"
        == sqs.get_queue_url(QueueName="other")["QueueUrl"]
    )
    pages = sqs.get_paginator("list_queues").paginate(
        QueueNamePrefix="page-", PaginationConfig={"PageSize": 5}
    )
    assert [page["QueueUrls"] for page in pages] == [urls[:5], urls[5:10], urls[10:]]

    sqs.set_queue_attributes(
        QueueUrl=other.url, Attributes={"VisibilityTimeout": "9", "KmsMasterKeyId": "key"}
    )
    names = ["DelaySeconds", "VisibilityTimeout", "SqsManagedSseEnabled", "KmsDataKeyReusePeriodSeconds"]
    assert [other.attribute(name) for name in names] == ["3", "9", "false", "300"]

    sqs.delete_queue(QueueUrl=other.url)
    with pytest.raises(sqs.exceptions.QueueDoesNotExist):
        other.send("m")


def test_tags_and_permissions_read_back(sqs):
    url = sqs.create_queue(QueueName="q", tags={"team": "a+b é", "stage": "trial"})["QueueUrl"]
    sqs.tag_queue(QueueUrl=url, Tags={"empty": ""})
    sqs.untag_queue(QueueUrl=url, TagKeys=["stage"])
    assert sqs.list_queue_tags(QueueUrl=url)["Tags"] == {"team": "a+b é", "empty": ""}

    queue = Queue(sqs, "q")
    sqs.add_permission(
        QueueUrl=url, Label="l", AWSAccountIds=["111122223333"], Actions=["SendMessage", "GetQueueUrl"]
    )
    assert json.loads(queue.attribute("Policy"))["Statement"] == [
        {
            "Sid": "l",
            "Effect": "Allow",
            "Principal": {"AWS": "arn:aws:iam::111122223333:root"},
            "Action": ["SQS:SendMessage", "SQS:GetQueueUrl"],
            "Resource": queue.arn,
        }
    ]
    sqs.remove_permission(QueueUrl=url, Label="l")
    assert queue.attribute("Policy") is None


def test_a_message_comes_back_as_it_was_sent(sqs):
    queue, body = Queue(sqs, "q"), ' <è> & "🚗"\r\n+%20\t'
    attributes = {
        "text": {"DataType": "String.label", "StringValue": body},
        "price": {"DataType": "Number", "StringValue": "-1.5e3"},
        "bytes": {"DataType": "Binary", "BinaryValue": bytes(range(256))},
    }
    trace = {"AWSTraceHeader": {"DataType": "String", "StringValue": "Root=1-a"}}
    sent = queue.send(body, MessageAttributes=attributes, MessageSystemAttributes=trace)
    [message] = queue.receive()
    assert (message["Body"], message["MessageAttributes"]) == (body, attributes)
    assert message["Attributes"]["AWSTraceHeader"] == "Root=1-a"
    assert message["MessageId"] == sent["MessageId"]
    assert message["MD5OfMessageAttributes"] == sent["MD5OfMessageAttributes"]


def test_batches_keep_their_order_and_fail_entry_by_entry(sqs):
    queue = Queue(sqs, "q.fifo", ContentBasedDeduplication=True)
    texts = [*"abcd", "\x00", *"efghi"]
    entries = [{"Id": str(n), "MessageBody": text, "MessageGroupId": "g"} for n, text in enumerate(texts)]
    sent = sqs.send_message_batch(QueueUrl=queue.url, Entries=entries)
    assert [(it["Id"], it["Code"], it["SenderFault"]) for it in sent["Failed"]] == [
        ("4", "InvalidMessageContents", True)
    ]
    held = queue.receive()
    assert bodies(held) == list("abcdefghi")
    assert [it["Attributes"]["SequenceNumber"] for it in held] == [
        it["SequenceNumber"] for it in sent["Successful"]
    ]

    sqs.delete_message(QueueUrl=queue.url, ReceiptHandle=held[0]["ReceiptHandle"])
    entries = [
        {"Id": it["Body"], "ReceiptHandle": it["ReceiptHandle"], "VisibilityTimeout": 0} for it in held
    ]
    changed = sqs.change_message_visibility_batch(QueueUrl=queue.url, Entries=entries)
    assert ([it["Id"] for it in changed["Failed"]], len(changed["Successful"])) == (["a"], 8)
    assert bodies(queue.drain()) == list("bcdefghi")


def test_a_long_poll_outlasts_a_delay_and_a_visibility_change(sqs):
    queue = Queue(sqs, "q", ReceiveMessageWaitTimeSeconds=20)
    queue.send("m", DelaySeconds=1)
    [first] = queue.receive()
    sqs.change_message_visibility(
        QueueUrl=queue.url, ReceiptHandle=first["ReceiptHandle"], VisibilityTimeout=1
    )
    [second] = queue.receive()
    times = second["Attributes"]
    assert int(times["ApproximateFirstReceiveTimestamp"]) - int(times["SentTimestamp"]) >= 1000
    assert times["ApproximateReceiveCount"] == "2"


def test_a_second_purge_needs_the_flag(sqs, make_server):
    strict = Queue(sqs, "q")
    sqs.purge_queue(QueueUrl=strict.url)
    assert error_code(sqs.purge_queue, QueueUrl=strict.url) == "AWS.SimpleQueueService.PurgeQueueInProgress"

    lenient = Queue(make_server("--allow-repeated-purge").start().client("sqs"), "q")
    for _ in range(2):
        lenient.send("m")
        lenient.sqs.purge_queue(QueueUrl=lenient.url)
        assert lenient.receive() == []


def test_a_quiet_tenant_overtakes_a_backlog(sqs):
    queue = Queue(sqs, "q")
    entries = [{"Id": str(number), "MessageBody": "noise", "MessageGroupId": "loud"} for number in range(10)]
    for _ in range(30):
        sqs.send_message_batch(QueueUrl=queue.url, Entries=entries)
    queue.receive()
    queue.send("signal", MessageGroupId="quiet")
    assert "signal" in bodies(queue.receive() + queue.receive())


def with_dead_letters(sqs, count):
    dead = Queue(sqs, "dead")
    source = Queue(sqs, "source", RedrivePolicy={"deadLetterTargetArn": dead.arn, "maxReceiveCount": 1})
    for number in range(count):
        source.send(str(number))
    while source.receive(VisibilityTimeout=0) or dead.attribute("ApproximateNumberOfMessages") != str(count):
        pass
    return source, dead


def latest_task(dead):
    [task] = dead.sqs.list_message_move_tasks(SourceArn=dead.arn)["Results"]
    return task


def test_a_move_task_survives_a_crash_and_returns_each_dead_letter_once(server, sqs):
    source, dead = with_dead_letters(sqs, 6)
    assert sqs.list_dead_letter_source_queues(QueueUrl=dead.url)["queueUrls"] == [source.url]
    [first] = dead.receive(MaxNumberOfMessages=1, VisibilityTimeout=0)
    assert first["Attributes"]["DeadLetterQueueSourceArn"] == source.arn
    sqs.start_message_move_task(SourceArn=dead.arn, MaxNumberOfMessagesPerSecond=3)

    server.crash_and_restart()

    wait_for(lambda: latest_task(dead)["Status"] == "COMPLETED")
    task = latest_task(dead)
    assert (task["ApproximateNumberOfMessagesMoved"], task["ApproximateNumberOfMessagesToMove"]) == (6, 6)
    assert "TaskHandle" not in task
    assert sorted(bodies(source.drain())) == list("012345")


def test_a_cancelled_move_task_leaves_the_rest(sqs):
    _, dead = with_dead_letters(sqs, 30)
    elsewhere = Queue(sqs, "elsewhere")
    start = {"SourceArn": dead.arn, "DestinationArn": elsewhere.arn, "MaxNumberOfMessagesPerSecond": 1}
    handle = sqs.start_message_move_task(**start)["TaskHandle"]
    assert latest_task(dead)["TaskHandle"] == handle
    assert error_code(sqs.start_message_move_task, **start) == "InvalidParameterValue"
    moved = sqs.cancel_message_move_task(TaskHandle=handle)["ApproximateNumberOfMessagesMoved"]
    assert latest_task(dead)["Status"] == "CANCELLED"
    assert (len(elsewhere.drain()), len(dead.drain())) == (moved, 30 - moved)
    assert error_code(sqs.cancel_message_move_task, TaskHandle=handle) == "ResourceNotFoundException"


def test_a_trace_header_needs_a_root_and_a_condition_a_known_operator(sqs):
    queue = Queue(sqs, "strict")
    trace = {"AWSTraceHeader": {"DataType": "String", "StringValue": "junk"}}
    code = error_code(sqs.send_message, QueueUrl=queue.url, MessageBody="m", MessageSystemAttributes=trace)
    assert code == "InvalidParameterValue"

    def set_policy(operator):
        statement = {"Effect": "Allow", "Principal": "*", "Action": "sqs:SendMessage"}
        policy = {"Statement": [statement | {"Condition": {operator: {"a": "1"}}}]}
        sqs.set_queue_attributes(QueueUrl=queue.url, Attributes={"Policy": json.dumps(policy)})

    set_policy("ForAnyValue:NumericEqualsIfExists")
    assert error_code(set_policy, operator="Nope") == "InvalidAttributeValue"


def test_max_batch_lifts_the_cap_of_ten_for_every_batch_call(make_server):
    server = make_server("--max-batch", "300").start()
    sqs, sns = server.client("sqs"), server.client("sns")
    queue = Queue(sqs, "q")
    topic = sns.create_topic(Name="t")["TopicArn"]
    raw = {"RawMessageDelivery": "true"}
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=queue.arn, Attributes=raw)

    def entries(field, count):
        return [{"Id": str(number), field: f"{field} {number}"} for number in range(count)]

    sqs.send_message_batch(QueueUrl=queue.url, Entries=entries("MessageBody", 300))
    sns.publish_batch(TopicArn=topic, PublishBatchRequestEntries=entries("Message", 300))
    for field in ("MessageBody", "Message"):
        messages = sqs.receive_message(QueueUrl=queue.url, MaxNumberOfMessages=300)["Messages"]
        assert bodies(messages) == [f"{field} {number}" for number in range(300)]
        handles = [{"Id": it["MessageId"], "ReceiptHandle": it["ReceiptHandle"]} for it in messages]
        longer = [it | {"VisibilityTimeout": 60} for it in handles]
        changed = sqs.change_message_visibility_batch(QueueUrl=queue.url, Entries=longer)
        deleted = sqs.delete_message_batch(QueueUrl=queue.url, Entries=handles)
        assert len(changed["Successful"]) == len(deleted["Successful"]) == 300
    with pytest.raises(sqs.exceptions.TooManyEntriesInBatchRequest, match="are 300. You have sent 301"):
        sqs.send_message_batch(QueueUrl=queue.url, Entries=entries("MessageBody", 301))
    with pytest.raises(sqs.exceptions.ClientError, match="between 1 and 300"):
        sqs.receive_message(QueueUrl=queue.url, MaxNumberOfMessages=301)


def test_a_large_receive_stops_short_of_ten_mebibytes(make_server):
    queue = Queue(make_server("--max-batch", "100").start().client("sqs"), "q")
    for _ in range(11):
        queue.send("m" * 2**20)
    answers = [queue.sqs.receive_message(QueueUrl=queue.url, MaxNumberOfMessages=100) for _ in range(2)]
    assert [len(it["Messages"]) for it in answers] == [10, 1]
