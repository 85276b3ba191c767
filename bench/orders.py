"""JSON orders of two sizes, with ways to put them in, time their handling and check that all came out."""

import json
import random
import time
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any
from urllib.parse import quote

from harness import Server
from rig import MeasuredServer, Report, Scale, cpu_seconds, rounded

SMALL, LARGE = 256, 64_000
REGIONS = [f"region-{number}" for number in range(10)]
ITEMS = [
    f'{{"sku":"P-{number * 7919 % 100_000:05}","name":"Crème & \\"brûlée\\" {number % 90 + 10}",'
    f'"quantity":{number % 9 + 1},"price":{number % 89 + 10}.25}}'
    for number in range(10_000)
]
COLUMNS = ["256 B: a second", "Server's CPU for each", "64 KB: a second", "Server's CPU for each"]


def make(scale: Scale, size: int, number: int) -> list[str]:
    """An order has as many items as its size allows. Its `id` is its place in the list."""
    rng, orders = random.Random(1), []
    for order in range(max(scale.count(number), 5)):
        head = (
            f'{{"id":{order},"placed":"2026-03-02T09:{order % 60:02}:00Z","status":"paid",'
            f'"total":{rng.randrange(10_000)}.5,"customer":{{"name":"{rng.getrandbits(64):x}",'
            f'"region":"{rng.choice(REGIONS)}"}},"items":['
        )
        first, items = rng.randrange(9000), (size - len(head)) // (len(ITEMS[0].encode()) + 1)
        body = head + ",".join(ITEMS[first : first + items]) + '],"note":"'
        orders.append(body + "n" * (size - len(body.encode()) - 2) + '"}')
    return orders


def batches(orders: list[str], most: int) -> list[list[str]]:
    """Each within the 256 KiB that a topic takes in one call."""
    step = min(most, 2**18 // len(orders[0].encode()))
    return [orders[first : first + step] for first in range(0, len(orders), step)]


def admin(server: MeasuredServer, path: str, body: object = None) -> Any:
    text = None if body is None else json.dumps(body)
    return json.loads(server.request(f"/admin/{path}", text, {"Content-Type": "application/json"}))


def subscribe(server: MeasuredServer, topic: str, queue: str, **settings: object) -> None:
    """Makes the queue too."""
    admin(server, "queues", {"name": queue, "settings": {"FifoQueue": True} if ".fifo" in queue else {}})
    settings["RawMessageDelivery"] = True
    admin(server, f"topics/{topic}/subscriptions", {"queue": queue, "settings": settings})


def fill(server: MeasuredServer, path: str, orders: list[str]) -> None:
    numbers = count()
    for batch in batches(orders, 500):
        groups = ({"group": str(next(numbers) % 1000)} if ".fifo" in path else {} for _ in batch)
        drafts = [{"body": body, **group} for body, group in zip(batch, groups, strict=True)]
        admin(server, f"{path}/import", {"messages": drafts})


def bodies_in(server: MeasuredServer, queue: str) -> list[str]:
    pages = [admin(server, f"queues/{queue}/export")]
    while cursor := pages[-1]["cursor"]:
        pages.append(admin(server, f"queues/{queue}/export?cursor={quote(cursor)}"))
    return [message["body"] for page in pages for message in page["messages"]]


def check(arrived: Iterable[Any], expected: Iterable[Any]) -> None:
    arrived, expected = sorted(arrived), sorted(expected)
    if arrived != expected:
        raise SystemExit(f"The {len(arrived)} that arrived are not the {len(expected)} that were sent")


def timed(server: Server, orders: list[str], work: Callable[[], object]) -> Report:
    cpu, began = cpu_seconds(server.process.pid), time.perf_counter()
    work()
    seconds, cpu = time.perf_counter() - began, cpu_seconds(server.process.pid) - cpu
    return {"rate": len(orders) / seconds, "cpu_us": cpu * 1e6 / len(orders)}


def cells(report: Report) -> list[str]:
    cpu = f"{report['cpu_us']:.1f}" if report["cpu_us"] < 100 else rounded(report["cpu_us"])
    return [rounded(report["rate"]) if "rate" in report else "", f"{cpu} µs"]
