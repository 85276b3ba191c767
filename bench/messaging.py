"""Fan-out from one FIFO topic into three queues: beside other brokers, over time, and with backlogs."""

import asyncio
import base64
import json
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import peers
from harness import BINARY, ROOT
from rig import RATE, MeasuredServer, Report, Scale, cpu_seconds, fresh_server, medians, rounded, table


def alone(*options: object) -> Report:
    with fresh_server() as server:
        return server.load(*options)


def beside(scale: Scale, names: list[str], *options: object) -> dict[str, Report]:
    others = {name: partial(peers.run, name, *options) for name in names}
    return medians(scale, {"fanwise": partial(alone, *options), **others})


def fan_out(scale: Scale) -> str:
    results = beside(scale, ["redis", "nats"], "--seconds", scale.seconds(10))
    promises = {
        "fanwise": ["fanwise", "Yes", "Yes", "Yes"],
        "redis": [f"Redis {peers.version('redis')} Streams, `appendfsync always`", "Yes", "No", "No"],
        "nats": [f"NATS {peers.version('nats')} JetStream, file store", "No", "No", "Yes"],
    }
    titles = ["Broker", "Syncs before it answers", "Keeps each group in order", "Deduplicates"]
    return table(
        [*titles, "Deliveries a second", "Server's CPU for each"],
        (
            [*promises[name], rounded(it[RATE]), f"{it['server_cpu_us_per_delivery']:.1f} µs"]
            for name, it in results.items()
        ),
    )


SHAPES = {
    "Batches of 100, with `--max-batch`": "--batch 100 --groups 10000 --window 50000",
    "One message a call": "--batch 1",
    "One subscriber": "--fanout 1",
    "30 subscribers": "--fanout 30 --connections 124",
    "256 connections": "--connections 256",
    "Bodies of 200 KB, one a call": "--size 200000 --batch 1 --window 200",
    "SNS envelopes, attributes and a filter, which Redis lacks": "--envelope --attributes",
}


COMPARED = ["fanwise", "Redis Streams", "Ratio", "fanwise's CPU for each", "Redis's CPU for each"]


def compared(both: dict[str, Report]) -> list[str]:
    rates = [it[RATE] for it in both.values()]
    costs = (f"{it['server_cpu_us_per_delivery']:.1f} µs" for it in both.values())
    return [*map(rounded, rates), f"{rates[0] / rates[1]:.2f}", *costs]


def beside_redis(scale: Scale) -> str:
    def ours(options: list[str]) -> Report:
        with fresh_server("--max-batch", "100") as server:
            return server.load(*options)

    rows = []
    for name, shape in SHAPES.items():
        options = [*shape.split(), "--seconds", str(scale.seconds(3))]
        plain = [it for it in options if it not in ("--envelope", "--attributes")]
        both = medians(
            scale, {"fanwise": partial(ours, options), "redis": partial(peers.run, "redis", *plain)}
        )
        rows.append([name, *compared(both)])
    return table(["The usual load, but with", *COMPARED], rows)


def slow_disk(scale: Scale) -> str:
    library = ROOT / "target/slow_sync.so"
    compiler = "cc -shared -fPIC -Wall -Wextra -Werror -o"
    subprocess.check_call([*compiler.split(), library, ROOT / "bench/slow_sync.c"])
    wrapper = ["env", f"LD_PRELOAD={library}"]

    def ours(options: list[object]) -> Report:
        with tempfile.TemporaryDirectory() as folder:
            server = MeasuredServer(Path(folder))
            server.wrapper = wrapper
            with server:
                return server.load(*options)

    rows = []
    for connections in 32, 256:
        options: list[object] = ["--connections", connections, "--seconds", scale.seconds(2)]
        redis = partial(peers.run, "redis", *options, wrapper=wrapper)
        both = medians(scale, {"fanwise": partial(ours, options), "redis": redis})
        if any(it["publish_p50_ms"] < 2 for it in both.values()):
            raise SystemExit("A server's syncs were not slowed. Is it linked statically?")
        rows.append([f"{connections} connections", *compared(both)])
    return table(["With syncs of 2 ms", *COMPARED], rows)


def encryption(scale: Scale) -> str:
    def run(*flags: str | Path) -> Report:
        with fresh_server(*flags) as server:
            return server.load("--seconds", scale.seconds(5))

    with tempfile.NamedTemporaryFile(buffering=0) as keys:
        keys.write(base64.b64encode(os.urandom(32)))
        contenders: dict[str, Callable[[], Report]] = {
            "Plain": run,
            "Encrypted": partial(run, "--encryption-key-file", keys.name),
        }
        # The difference is smaller than that between runs, so it takes more of them.
        results = medians(scale, contenders, 1 if scale.is_quick else 9)
    return table(
        ["Data", "Deliveries a second", "Beside plain", "Server's CPU for each"],
        (
            [
                name,
                rounded(it[RATE]),
                f"{it[RATE] / results['Plain'][RATE]:.1%}",
                f"{it['server_cpu_us_per_delivery']:.1f} µs",
            ]
            for name, it in results.items()
        ),
    )


def latency(scale: Scale) -> str:
    paced = beside(scale, ["redis"], "--rate", 1000, "--seconds", scale.seconds(5)).values()
    hot = beside(scale, ["redis"], "--groups", 1, "--seconds", scale.seconds(3)).values()
    return table(
        ["Measure", "fanwise", "Redis Streams"],
        [
            ["Publish to delivery, median", *(f"{it['e2e_p50_ms']:.2f} ms" for it in paced)],
            ["Publish to delivery, 99th percentile", *(f"{it['e2e_p99_ms']:.2f} ms" for it in paced)],
            ["Messages a second through one group", *(rounded(it["published_per_s"]) for it in hot)],
        ],
    )


def beside_a_stuck_group(scale: Scale) -> Report:
    """Each of the load's queues first gets a group that is a million deep, with its head in flight."""
    arn = "arn:aws:{}:us-east-1:000000000000:{}".format
    topic, queues = f"TopicArn={arn('sns', 'deep.fifo')}", [f"stuck-{number}.fifo" for number in range(3)]
    entry = "&{0}.Id={1}&{0}.Message=stuck&{0}.MessageGroupId=stuck&{0}.MessageDeduplicationId=@-{1}".format
    batch = "".join(entry(f"PublishBatchRequestEntries.member.{at}", at) for at in range(1, 11))
    with fresh_server() as server:
        fifo = "Attributes.entry.1.key=FifoTopic&Attributes.entry.1.value=true"
        server.sns(f"Action=CreateTopic&Name=deep.fifo&{fifo}")
        for queue in queues:
            server.sqs(
                "CreateQueue", QueueName=queue, Attributes={"FifoQueue": "true", "VisibilityTimeout": "120"}
            )
            server.sns(f"Action=Subscribe&{topic}&Protocol=sqs&Endpoint={arn('sqs', queue)}")
        for number in range(scale.count(100_000)):
            server.sns(f"Action=PublishBatch&{topic}" + batch.replace("@", f"stuck{number}"))
        for queue in queues:
            assert server.sqs("ReceiveMessage", QueueUrl=queue, VisibilityTimeout=3600)["Messages"]
        return server.load("--name", "stuck", "--seconds", scale.seconds(5))


def shapes(scale: Scale) -> str:
    usual = partial(alone, "--seconds", scale.seconds(5))
    results = medians(
        scale,
        {
            "The usual load": usual,
            "With SNS envelopes, three attributes and a filter": partial(usual, "--envelope", "--attributes"),
            # Long enough for every group to get a message.
            "A million groups": partial(alone, "--groups", 1_000_000, "--seconds", scale.seconds(35)),
            "Beside a stuck group that is a million deep": partial(beside_a_stuck_group, scale),
        },
    )
    return table(["Load", "Deliveries a second"], ([name, rounded(it[RATE])] for name, it in results.items()))


def sustained(scale: Scale) -> str:
    minute, rates, sizes = scale.seconds(60), [], []
    with fresh_server() as server, ThreadPoolExecutor() as background:
        load = background.submit(server.load, "--seconds", 6 * minute + 2)
        began, deleted = time.monotonic(), 0.0
        for number in range(1, 7):
            time.sleep(max(0, began + minute * number - time.monotonic()))
            before, deleted = deleted, server.metric("queue_messages_deleted_total")
            rates.append(rounded((deleted - before) / minute))
            sizes.append(f"{server.memory_mib():.0f}")
        load.result()
    return table(["Minute", *"123456"], [["Deliveries a second", *rates], ["Memory, MiB", *sizes]])


def one_backlog(scale: Scale, count: int, *fill_options: object) -> list[str]:
    with fresh_server() as server:
        filled = server.load("--fill", scale.count(count), "--timeout", 1200, *fill_options)
        peak, disk = server.peak_mib(), server.disk_mib()
        server.crash_and_restart()
        drained = server.load("--drain", "--timeout", 1200)
        time.sleep(scale.seconds(5))
        return [
            rounded(filled["published_per_s"]),
            f"{max(peak, server.peak_mib()):,.0f} MiB",
            f"{server.start_seconds:.1f} s",
            rounded(drained[RATE]),
            f"{disk:,.0f} and {server.disk_mib():,.0f} MiB",
        ]


def backlog(scale: Scale) -> str:
    titles = ["Backlog", "Published a second", "Peak memory", "Start after a kill", "Deliveries a second"]
    singly = ["--batch", 1, "--publishers", 32]
    return table(
        [*titles, "Disk when full, and 5 s after the drain"],
        [
            ["1 million", *one_backlog(scale, 1_000_000)],
            ["10 million", *one_backlog(scale, 10_000_000)],
            ["10 million, published one at a time", *one_backlog(scale, 10_000_000, *singly)],
        ],
    )


def start_time(scale: Scale) -> str:
    """The other build fills the folder, since it may be too old to open this one's."""
    count, builds = scale.count(4_000_000), {"This build": BINARY}
    if baseline := os.environ.get("FANWISE_BASELINE"):
        builds = {"The baseline": Path(baseline).resolve(), **builds}

    def restart(binary: Path) -> Report:
        server.binary = binary
        server.crash_and_restart()
        used = {
            "seconds": server.start_seconds,
            "cpu": cpu_seconds(server.process.pid),
            "mib": server.peak_mib(),
        }
        if [server.depth(it) for it in server.sqs("ListQueues")["QueueUrls"]] != [count] * 3:
            raise SystemExit(f"{binary} lost messages at its start")
        return used

    with (
        tempfile.TemporaryDirectory() as folder,
        MeasuredServer(Path(folder), binary=next(iter(builds.values()))) as server,
    ):
        server.load("--fill", count, "--timeout", 1200)
        results = medians(scale, {name: partial(restart, it) for name, it in builds.items()})
    return table(
        ["With 4 million messages in three queues", "Start after a kill", "CPU", "Peak memory"],
        (
            [name, f"{it['seconds']:.2f} s", f"{it['cpu']:.2f} s", f"{it['mib']:,.0f} MiB"]
            for name, it in results.items()
        ),
    )


async def idle_polls(server: MeasuredServer, scale: Scale) -> list[list[str]]:
    """Each poll waits 20 seconds and is then made again, as consumers do."""
    count, queues, step = scale.count(10_000), scale.count(1000), scale.seconds(10)
    for number in range(queues):
        server.sqs("CreateQueue", QueueName=f"idle-{number}")

    async def poll(number: int) -> None:
        await asyncio.sleep(number / 2000)
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        body = json.dumps({"QueueUrl": f"idle-{number % queues}", "WaitTimeSeconds": 20})
        head = f"Host: 127.0.0.1\r\nX-Amz-Target: AmazonSQS.ReceiveMessage\r\nContent-Length: {len(body)}"
        while True:
            writer.write(f"POST / HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
            assert (await reader.readuntil(b"{}")).startswith(b"HTTP/1.1 200")

    polls = [asyncio.create_task(poll(number)) for number in range(count)]
    await asyncio.sleep(scale.seconds(7))
    assert server.metric("long_polls") == count
    readings = [cpu_seconds(server.process.pid)]
    for _ in range(2):
        await asyncio.sleep(step)
        readings.append(cpu_seconds(server.process.pid))
    assert not any(task.done() for task in polls)
    waiting, renewing = (readings[1] - readings[0]) / step, (readings[2] - readings[0]) / (2 * step)
    memory = f"{server.memory_mib():.0f} MiB"
    return [
        ["10,000 long polls on 1,000 queues, waiting", f"{waiting:.1%} of a core", memory],
        ["The same, each made again every 20 s", f"{renewing:.1%} of a core", memory],
    ]


def idle(scale: Scale) -> str:
    def start() -> Report:
        with fresh_server() as server:
            return {"ms": server.start_seconds * 1000, "mib": server.peak_mib()}

    empty = medians(scale, {"empty": start})["empty"]
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with fresh_server() as server:
        polls = asyncio.run(idle_polls(server, scale))
    first = ["A start on a new data folder", f"Healthy in {empty['ms']:.0f} ms", f"{empty['mib']:.0f} MiB"]
    return table(["Case", "Time", "Memory"], [first, *polls])
