"""How fast one boto3 process consumes a queue, by the size of its batches."""

import time
from functools import partial

from rig import Report, Scale, fresh_server, medians, rounded, table

SIZES = [10, 100, 1000]


def consume(size: int, count: int) -> Report:
    with fresh_server("--max-batch", "1000") as server:
        url = server.sqs("CreateQueue", QueueName="work")["QueueUrl"]
        entries = [{"Id": str(number), "MessageBody": "m" * 256} for number in range(1000)]
        for _ in range(count // 1000):
            server.sqs("SendMessageBatch", QueueUrl=url, Entries=entries)
        sqs, deleted = server.client("sqs"), 0
        began = time.perf_counter()
        while messages := sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=size).get("Messages"):
            handles = [{"Id": it["MessageId"], "ReceiptHandle": it["ReceiptHandle"]} for it in messages]
            deleted += len(sqs.delete_message_batch(QueueUrl=url, Entries=handles)["Successful"])
        if deleted != count:
            raise SystemExit(f"{deleted} of {count} messages were deleted")
        return {"rate": count / (time.perf_counter() - began)}


def larger_batches(scale: Scale) -> str:
    count = 1000 if scale.is_quick else 15_000
    results = medians(scale, {f"{size:,}": partial(consume, size, count) for size in SIZES})
    rates = [rounded(it["rate"]) for it in results.values()]
    return table(["Messages in a call", *results], [["Received and deleted a second", *rates]])
