"""Dumps the database of a cluster with backlogs, archives and jobs, for test_cluster_upgrade.py to open.

Run it with FANWISE_BINARY set to the release whose schema is wanted. A released schema's fixture is never
made again.
"""

import contextlib
import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from aws_helpers import Queue, subscribe
from databases import Postgres
from harness import Server
from job_user import JobUser
from make_fixture import QUERY, anonymous

# By the scope of a FIFO topic and that of its queue.
PLACEMENTS = {"whole": ("Topic", "queue"), "spread": ("MessageGroup", "messageGroup")}


def fill_topics(user):
    facts = {}
    for name, (topic_scope, queue_scope) in PLACEMENTS.items():
        attributes = {"FifoTopic": "true", "FifoThroughputScope": topic_scope}
        attributes["ArchivePolicy"] = json.dumps({"MessageRetentionPeriod": 30})
        topic = user.sns.create_topic(Name=f"{name}.fifo", Attributes=attributes)["TopicArn"]
        queue = Queue(user.sqs, f"{name}.fifo", DeduplicationScope=queue_scope)
        subscribe(user.sns, topic, "sqs", queue.arn, RawMessageDelivery=True)
        for n in range(20):
            ids = {"MessageGroupId": f"g{n % 10}", "MessageDeduplicationId": str(n)}
            user.sns.publish(TopicArn=topic, Message=str(n), **ids)
        facts[name] = topic
    Queue(user.sqs, "empty.fifo")
    return facts


def fill_jobs(user):
    for name in ("running", "stopped"):
        user.sqs.create_queue(QueueName=name)
        user.run(name, f"kind = 'queue'\nqueue = '{name}'", QUERY.replace("day, 1", "day, 7"))
    user.publish({"k": "a", "v": 1})
    user.wait("stopped", lambda it: it["outputs"][0]["written"] == 1)
    user.call("/stopped/stop", {})
    user.publish({"k": "a", "v": 2})
    user.wait("running", lambda it: it["outputs"][0]["written"] == 2)


def main(target):
    with contextlib.closing(Postgres()) as postgres, tempfile.TemporaryDirectory() as scratch:
        # The node is killed, so it stays listed, and the running job is ahead of its checkpoint.
        with Server(Path(scratch), ["--store", postgres.url()]) as node:
            user = JobUser(node)
            facts = fill_topics(user)
            fill_jobs(user)
        program = Path(postgres.process.args[0]).with_name("pg_dump")
        options = ["--inserts", "--no-owner", "--schema=fanwise"]
        dump = subprocess.check_output([program, *options, postgres.url()], text=True)
        statements = (it for it in dump.splitlines(keepends=True) if not it.startswith(("\\", "--")))
        Path(scratch, "dump.sql").write_text("".join(statements))
        Path(scratch, "facts.json").write_text(json.dumps(facts))
        with tarfile.open(target, "w:gz") as archive:
            for name in ("dump.sql", "facts.json"):
                archive.add(Path(scratch, name), name, filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
