"""What a message costs on each way through the server that the usual load does not take."""

import contextlib
import json
import socketserver
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import orders
from client import Client, QueryClient, flattened
from harness import BINARY, Server
from job_user import eventually
from keyed import KeyedServer, key_entry
from orders import admin, batches, bodies_in, check, fill, subscribe, timed
from rig import MeasuredServer, Report, Scale, fresh_server, table


def round_trip(client: Client, bodies: list[str], sends: list[bytes], queues: list[str]) -> Report:
    """Gives no rate, since the client sets the pace."""

    def work() -> None:
        client.exchange(sends)
        check((body for queue in queues for body in client.drain(queue)), bodies)

    return {"cpu_us": timed(client.server, bodies, work)["cpu_us"]}


def entries(bodies: list[str], field: str) -> Iterator[list[dict[str, str]]]:
    return ([{"Id": str(at), field: body} for at, body in enumerate(it)] for it in batches(bodies, 10))


def through_queue(server: Server, bodies: list[str], protocol: type[Client] = Client) -> Report:
    with protocol(server) as client:
        client.exchange([client.sqs("CreateQueue", QueueName="orders")])
        sends = [client.batch("SendMessageBatch", "orders", it) for it in entries(bodies, "MessageBody")]
        return round_trip(client, bodies, sends, ["orders"])


def with_keys(_: Server, bodies: list[str]) -> Report:
    with tempfile.TemporaryDirectory() as folder, KeyedServer(Path(folder), key_entry("admin")) as server:
        return through_queue(server, bodies)


def through_topic(server: MeasuredServer, bodies: list[str], is_filtered: bool = False) -> Report:
    arn = admin(server, "topics", {"name": "orders"})["id"]
    queues = orders.REGIONS if is_filtered else ["all"]
    for queue in queues:
        policy = {"customer": {"region": [queue]}, "items": {"quantity": [{"numeric": [">", 0]}]}}
        settings = {"FilterPolicyScope": "MessageBody", "FilterPolicy": policy} if is_filtered else {}
        subscribe(server, "orders", queue, **settings)
    with Client(server) as client:
        lists = (flattened("PublishBatchRequestEntries.member", it) for it in entries(bodies, "Message"))
        sends = [client.form(Version="2010-03-31", Action="PublishBatch", TopicArn=arn, **it) for it in lists]
        return round_trip(client, bodies, sends, queues)


@contextlib.contextmanager
def endpoint(posts: list[bytes]) -> Iterator[str]:
    """Gives the URL of a subscriber that keeps its connections open, and does as little as it can."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            length = 0
            for line in self.rfile:
                if line.startswith(b"content-length:"):
                    length = int(line.split()[1])
                elif line == b"\r\n":
                    posts.append(self.rfile.read(length))
                    self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    class Listener(socketserver.ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = 128

    with Listener(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_address[1]}"
        finally:
            listener.shutdown()


def push(server: MeasuredServer, bodies: list[str], version: str | None) -> Report:
    """In envelopes with that version of signature, or else raw."""

    def work() -> None:
        fill(server, "topics/orders", bodies)
        eventually(lambda: len(posts) >= len(bodies), seconds=300, pause=0.005)

    posts: list[bytes] = []
    is_raw = version is None
    with endpoint(posts) as url:
        admin(server, "topics", {"name": "orders", "settings": {"SignatureVersion": version or "1"}})
        admin(server, "topics/orders/subscriptions", {"url": url, "settings": {"RawMessageDelivery": is_raw}})
        link = json.loads(eventually(lambda: posts).pop())["SubscribeURL"]
        server.request("/?" + link.partition("?")[2])
        report = timed(server, bodies, work)
    check((it.decode() if is_raw else json.loads(it)["Message"] for it in posts), bodies)
    return report


def arriving(server: MeasuredServer, bodies: list[str], queue: str, begin: Callable[[], object]) -> Report:
    def work() -> None:
        begin()
        eventually(lambda: server.depth(queue) >= len(bodies), seconds=300, pause=0.01)

    report = timed(server, bodies, work)
    check(bodies_in(server, queue), bodies)
    return report


def redrive(server: MeasuredServer, bodies: list[str]) -> Report:
    admin(server, "queues", {"name": "dead"})
    policy = {"deadLetterTargetArn": "dead", "maxReceiveCount": 1}
    admin(server, "queues", {"name": "orders", "settings": {"RedrivePolicy": policy}})
    fill(server, "queues/dead", bodies)
    return arriving(server, bodies, "orders", partial(admin, server, "queues/dead/redrive", {"to": "orders"}))


def replay(server: MeasuredServer, bodies: list[str]) -> Report:
    settings = {"FifoTopic": True, "ArchivePolicy": {"MessageRetentionPeriod": "1"}}
    admin(server, "topics", {"name": "orders.fifo", "settings": settings})
    fill(server, "topics/orders.fifo", bodies)
    start = admin(server, "topics/orders.fifo/export")["messages"][0]["time"]
    policy = {"PointType": "Timestamp", "StartingPoint": start}
    begin = partial(subscribe, server, "orders.fifo", "late.fifo", ReplayPolicy=policy)
    return arriving(server, bodies, "late.fifo", begin)


def publish_lines(server: MeasuredServer, bodies: list[str]) -> Report:
    admin(server, "topics", {"name": "orders"})
    subscribe(server, "orders", "all")
    command = [str(BINARY), "publish", "orders", "--lines", "--endpoint", server.endpoint]
    text = "\n".join(bodies).encode()
    begin = partial(subprocess.run, command, input=text, stdout=subprocess.DEVNULL, check=True)
    return arriving(server, bodies, "all", begin)


# Each with its numbers of small and of large messages.
CASES: dict[str, tuple[Callable[[MeasuredServer, list[str]], Report], int, int]] = {
    "A standard queue: send, receive and delete": (through_queue, 50_000, 1000),
    "The same in the Query protocol": (partial(through_queue, protocol=QueryClient), 50_000, 500),
    "The same in JSON, over TLS and with keys": (with_keys, 50_000, 1000),
    "A standard topic into one queue": (through_topic, 50_000, 500),
    "The same with ten filters on the body": (partial(through_topic, is_filtered=True), 50_000, 500),
    "Publish and HTTP push, raw": (partial(push, version=None), 10_000, 1000),
    "The same in signed envelopes": (partial(push, version="1"), 2000, 1000),
    "The same with `SignatureVersion` 2": (partial(push, version="2"), 2000, 1000),
    "Redrive": (redrive, 100_000, 2000),
    "Replay": (replay, 100_000, 2000),
    "`fanwise publish --lines`": (publish_lines, 50_000, 1000),
}


def measure(scale: Scale, name: str) -> Iterator[str]:
    case, *counts = CASES[name]
    for size, count in zip((orders.SMALL, orders.LARGE), counts, strict=True):
        with fresh_server() as server:
            yield from orders.cells(case(server, orders.make(scale, size, count)))


def features(scale: Scale) -> str:
    return table(["Messages", *orders.COLUMNS], ([name, *measure(scale, name)] for name in CASES))
