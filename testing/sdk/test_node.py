"""The AWS SDK for JavaScript and sqs-consumer. The cases are in testing/node."""

import os
import subprocess

from harness import ROOT


def test_the_javascript_sdk_and_sqs_consumer(make_server):
    server = make_server("--max-batch", "200").start()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    environment |= {"FANWISE_ENDPOINT": server.endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
    command = ["node", ROOT / "testing/node/consumer.test.mjs"]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stdout + run.stderr
