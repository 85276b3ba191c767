"""What a user of stream jobs does: publishes to the topic `events`, and calls the admin API."""

import json
import time
import urllib.request


def eventually(check, seconds=60, explain=lambda: "", pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"timed out: {explain()}"
        time.sleep(pause)
    return result


class JobUser:
    def __init__(self, server):
        self.server = server
        self.sns, self.sqs = server.client("sns"), server.client("sqs")
        self.topic = self.sns.create_topic(Name="events")["TopicArn"]

    def publish(self, *events):
        """An event that is a string is sent as it stands."""
        bodies = [it if isinstance(it, str) else json.dumps(it) for it in events]
        for start in range(0, len(bodies), 10):
            entries = [{"Id": str(at), "Message": it} for at, it in enumerate(bodies[start:][:10])]
            assert not self.sns.publish_batch(TopicArn=self.topic, PublishBatchRequestEntries=entries)[
                "Failed"
            ]

    def call(self, path, body=None, root="/admin/jobs"):
        data = None if body is None else json.dumps(body).encode()
        url = f"{self.server.endpoint}{root}{path}"
        request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)

    def metrics(self):
        with urllib.request.urlopen(f"{self.server.endpoint}/metrics", timeout=60) as response:
            return response.read().decode()

    def apply(self, name, query, more="", **outputs):
        sections = "".join(f"[outputs.{output}]\n{section}\n" for output, section in outputs.items())
        toml = f"name = '{name}'\nquery = '''{query}'''\n[inputs.events]\ntopic = 'events'\n{sections}{more}"
        self.call("", {"toml": toml})

    def start(self, name):
        self.call(f"/{name}/start", {})

    def run(self, name, section, query="SELECT * FROM events"):
        self.apply(name, query, output=section)
        self.start(name)

    def wait(self, name, check, **timing):
        """Gives the first status that passes the check."""
        path = f"/{name}"
        return eventually(
            lambda: check(status := self.call(path)) and status, explain=lambda: self.call(path), **timing
        )

    def caught_up(self, name):
        return self.wait(
            name, lambda it: not it["backlog"] and not any(out["pending"] for out in it["outputs"])
        )

    def waiting(self, name):
        """Gives the error that holds the job up."""
        return self.wait(name, lambda it: it["state"] == "waiting")["last_error"]

    def dead_letters(self, name):
        """Takes the job's dead letters, and gives each one's kind and body."""
        if not self.call(f"/{name}")["dead_letter_queue_id"]:
            return []
        letters = self.drain(f"{name}-dead-letters")
        return [(it["MessageAttributes"]["fanwise.kind"]["StringValue"], it["Body"]) for it in letters]

    def drain(self, queue):
        url, messages = self.sqs.get_queue_url(QueueName=queue)["QueueUrl"], []
        options = {"QueueUrl": url, "MaxNumberOfMessages": 10, "MessageAttributeNames": ["All"]}
        while batch := self.sqs.receive_message(**options).get("Messages"):
            messages += batch
            entries = [{"Id": str(at), "ReceiptHandle": it["ReceiptHandle"]} for at, it in enumerate(batch)]
            self.sqs.delete_message_batch(QueueUrl=url, Entries=entries)
        return messages
