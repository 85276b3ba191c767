"""Feeds ordered SQS consumers from the Kafka topic `rides`, which must exist.

With `KAFKA_URL=kafka://127.0.0.1:9092 fanwise serve` running and `fanwise` on PATH:

    pip install boto3 confluent-kafka
    python examples/kafka-to-sqs/rides.py 127.0.0.1:9092
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import boto3
from confluent_kafka import Producer

ENDPOINT = os.environ.get("FANWISE_ENDPOINT", "http://127.0.0.1:4566")
RIDES = [f"ride-{number}" for number in range(3)]
STEPS = ["requested", "accepted", "started", "finished"]


def client(service: str) -> Any:
    credentials = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    return boto3.client(service, endpoint_url=ENDPOINT, region_name="us-east-1", **credentials)


def main(brokers: str) -> None:
    sns, sqs = client("sns"), client("sqs")
    topic = sns.create_topic(Name="rides.fifo", Attributes={"FifoTopic": "true"})["TopicArn"]
    queue = sqs.create_queue(QueueName="billing.fifo", Attributes={"FifoQueue": "true"})["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=arn, Attributes={"RawMessageDelivery": "true"})
    subprocess.run(["fanwise", "job", "apply", Path(__file__).with_name("job.toml")], check=True)
    subprocess.run(["fanwise", "job", "start", "rides-to-sqs"], check=True)

    producer = Producer({"bootstrap.servers": brokers})
    for step in STEPS:
        for ride in RIDES:
            producer.produce("rides", json.dumps({"step": step}), key=ride)
    producer.flush()

    handled: dict[str, list[str]] = {ride: [] for ride in RIDES}

    def consume(_: int) -> None:
        """While one consumer holds a ride's message, no other gets a later one."""
        while any(len(steps) < len(STEPS) for steps in handled.values()):
            for message in sqs.receive_message(QueueUrl=queue, WaitTimeSeconds=1).get("Messages", []):
                row = json.loads(message["Body"])
                handled[row["ride"]].append(row["step"])
                sqs.delete_message(QueueUrl=queue, ReceiptHandle=message["ReceiptHandle"])

    with ThreadPoolExecutor() as consumers:
        list(consumers.map(consume, range(3)))
    for ride, steps in handled.items():
        print(f"{ride}: {' '.join(steps)}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:9092")
