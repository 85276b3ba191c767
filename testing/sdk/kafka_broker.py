"""A Kafka broker of one node, in memory, for what neither librdkafka's mock cluster nor tansu lets a test do.

It has TLS, SASL, transactions, deletion of old records and new partitions, and can cut its connections.
It speaks one version of each request, as old as Event Hubs', and stores record batches as they were sent.
"""

import base64
import bisect
import contextlib
import hashlib
import hmac
import os
import socket
import struct
import threading
import time
import uuid
from dataclasses import dataclass, field

OFFSET_OUT_OF_RANGE, UNKNOWN_TOPIC, GROUP_DENIED, UNSUPPORTED_VERSION, LOGIN_FAILED = 1, 3, 30, 35, 58
METADATA, API_VERSIONS, SASL_HANDSHAKE, SASL_AUTHENTICATE = 3, 18, 17, 36
# By key: the method, and the lowest and highest version to claim. A client uses the highest.
APIS = {
    0: ("produce", 3, 3),
    1: ("fetch", 4, 4),
    2: ("list_offsets", 0, 2),
    METADATA: ("metadata", 0, 4),
    10: ("find_coordinator", 0, 1),
    SASL_HANDSHAKE: ("", 0, 1),
    API_VERSIONS: ("api_versions", 0, 0),
    22: ("init_producer_id", 0, 0),
    24: ("add_partitions", 0, 0),
    26: ("end_transaction", 0, 0),
    SASL_AUTHENTICATE: ("", 0, 0),
    # A client does SASL only with a broker that claims JoinGroup.
    11: ("", 0, 0),
}
# These add the topics' ids and the leaders' epochs.
NEWER_APIS = APIS | {METADATA: ("newer_metadata", 10, 10), 23: ("offset_for_leader_epoch", 2, 2)}


def pack(form, *values):
    return struct.pack(">" + form, *values)


def string(text):
    return pack("h", -1) if text is None else pack("h", len(text.encode())) + text.encode()


def array(items):
    items = list(items)
    return pack("i", len(items)) + b"".join(items)


def sized(data):
    return pack("i", len(data)) + data


def compact(items):
    """A short array in the newer encoding. A string is an array of its bytes."""
    items = [bytes([it]) for it in items.encode()] if isinstance(items, str) else list(items)
    return bytes([len(items) + 1]) + b"".join(items)


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


class Request:
    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, count):
        self.at += max(count, 0)
        return self.data[self.at - max(count, 0) : self.at]

    def read(self, form):
        values = struct.unpack(">" + form, self.take(struct.calcsize(">" + form)))
        return values if len(values) > 1 else values[0]

    def string(self):
        return self.take(self.read("h")).decode()

    def array(self, read):
        return [read() for _ in range(self.read("i"))]

    def topics(self, read):
        """Each topic's name, with what `read` gives for each of its partitions."""
        return self.array(lambda: (self.string(), self.array(read)))


@dataclass
class Partition:
    first: int = 0
    end: int = 0
    epoch: int = 0
    # Each as its end offset, its latest timestamp and its bytes.
    batches: list = field(default_factory=list)
    # The first offset of each producer's open transaction.
    open: dict = field(default_factory=dict)
    # Each as its producer, its first offset and its marker's.
    aborted: list = field(default_factory=list)

    def append(self, batch):
        attributes, last_delta, _, latest, producer = struct.unpack_from(">hiqqq", batch, 21)
        start, self.end = self.end, self.end + last_delta + 1
        if attributes & 0x30 == 0x10:
            self.open.setdefault(producer, start)
        self.batches.append(
            (self.end, latest, pack("q", start) + batch[8:12] + pack("i", self.epoch) + batch[16:])
        )
        return start

    def elect(self, end):
        """Gives it a new leader, which has only the records before `end`."""
        self.epoch, self.end = self.epoch + 1, end
        self.batches = [it for it in self.batches if it[0] <= end]

    def end_of_epoch(self, epoch):
        starts = (struct.unpack_from(">q4xi", data) for _, _, data in self.batches)
        return next((start for start, its_epoch in starts if its_epoch > epoch), self.end)

    def end_transaction(self, producer, commits):
        if producer not in self.open:
            return
        record = b"\0\0\0\x08" + pack("hh", 0, commits) + b"\x0c" + pack("hi", 0, 0) + b"\0"
        now = int(time.time() * 1000)
        rest = pack("hiqqqhii", 0x30, 0, now, now, producer, 0, -1, 1) + bytes([len(record) * 2]) + record
        marker = self.append(pack("q", 0) + sized(pack("ibI", 0, 2, crc32c(rest)) + rest))
        first = self.open.pop(producer)
        if not commits:
            self.aborted.append((producer, first, marker))

    def visible_end(self, is_committed):
        return min([self.end, *self.open.values()]) if is_committed else self.end

    def offset_at(self, timestamp, is_committed):
        if timestamp < 0:
            return self.first if timestamp == -2 else self.visible_end(is_committed)
        later = (struct.unpack_from(">q", data)[0] for _, latest, data in self.batches if latest >= timestamp)
        return next(later, -1)

    def read(self, offset, bytes_max, is_committed, is_first):
        """As in Kafka, it ends in the middle of a batch, unless that is the first of the whole answer."""
        found, end = [], self.visible_end(is_committed)
        for at in range(bisect.bisect_right(self.batches, offset, key=lambda it: it[0]), len(self.batches)):
            batch_end, _, data = self.batches[at]
            if batch_end > end or bytes_max <= 0:
                break
            found.append(data if is_first and not found else data[:bytes_max])
            bytes_max -= len(data)
        return b"".join(found)


class Login:
    """One connection's SASL exchange."""

    def __init__(self, passwords):
        self.passwords, self.is_done = passwords, not passwords
        self.mechanism = self.first = None

    def handshake(self, request):
        self.mechanism = request.string()
        return pack("h", 0) + array([string(self.mechanism)])

    def authenticate(self, request):
        text = request.take(request.read("i")).decode()
        answer = self.plain(text) if self.mechanism == "PLAIN" else self.scram(text)
        if answer is None:
            return pack("h", LOGIN_FAILED) + string("Invalid username or password") + sized(b"")
        return pack("h", 0) + string(None) + sized(answer.encode())

    def plain(self, text):
        _, user, password = text.split("\0")
        self.is_done = self.passwords.get(user) == password
        return "" if self.is_done else None

    def scram(self, text):
        """As in RFC 5802."""
        name = self.mechanism.removeprefix("SCRAM-").replace("-", "").lower()
        if not self.first:
            bare, salt = text.split(",", 2)[2], os.urandom(16)
            fields = dict(it.split("=", 1) for it in bare.split(","))
            answer = f"r={fields['r']}broker,s={base64.b64encode(salt).decode()},i=4096"
            password = self.passwords.get(fields["n"], "").encode()
            self.first = f"{bare},{answer}", hashlib.pbkdf2_hmac(name, password, salt, 4096)
            return answer
        (start, salted), (last, proof) = self.first, text.split(",p=")
        signed, key = f"{start},{last}".encode(), hmac.digest(salted, b"Client Key", name)
        signature = hmac.digest(hashlib.new(name, key).digest(), signed, name)
        self.is_done = base64.b64decode(proof) == bytes(a ^ b for a, b in zip(key, signature, strict=True))
        own = hmac.digest(hmac.digest(salted, b"Server Key", name), signed, name)
        return "v=" + base64.b64encode(own).decode() if self.is_done else None


class Broker:
    def __init__(self, tls=None, passwords=None, apis=APIS):
        """`tls` is a server's `ssl.SSLContext`. With `passwords`, by user, a client must log in."""
        self.tls, self.passwords, self.apis = tls, passwords, apis
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.advertised_port = self.listener.getsockname()[1]
        self.cluster_id, self.topics, self.producers = "tests", {}, 0
        self.topic_id, self.accepted = uuid.uuid4(), 0
        self.changed, self.connections, self.is_down = threading.Condition(), set(), False
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.cut()

    def create(self, topic, partitions):
        """Makes the topic, or gives it more partitions."""
        with self.changed:
            known = self.topics.setdefault(topic, [])
            known += [Partition() for _ in range(partitions - len(known))]

    def delete_records(self, topic):
        """As retention would, in the end."""
        with self.changed:
            for partition in self.topics[topic]:
                partition.first, partition.batches = partition.end, []

    def cut(self):
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self.listener.accept()
                self.accepted += 1
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection):
        login = Login(self.passwords)
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection = self.tls.wrap_socket(connection, server_side=True) if self.tls else connection
            self.connections.add(connection)
            with connection.makefile("rb") as stream:
                while len(size := stream.read(4)) == 4 and not self.is_down:
                    request = Request(stream.read(int.from_bytes(size)))
                    if len(request.data) < int.from_bytes(size):
                        break
                    key, request.version, correlation = request.read("hhi")
                    request.string()
                    if key == SASL_HANDSHAKE:
                        answer = login.handshake(request)
                    elif key == SASL_AUTHENTICATE:
                        answer = login.authenticate(request)
                    elif login.is_done or key == API_VERSIONS:
                        with self.changed:
                            answer = getattr(self, "_" + self.apis[key][0])(request)
                    else:
                        break
                    connection.sendall(pack("ii", len(answer) + 4, correlation) + answer)
        self.connections.discard(connection)
        connection.close()

    def _each(self, topics, answer):
        """A response's list of topics, where `answer` is given each partition and what was asked of it."""
        return array(
            string(name) + array(pack("i", at) + answer(self.topics[name][at], *rest) for at, *rest in asked)
            for name, asked in topics
        )

    def _node(self):
        return pack("i", 1) + string("127.0.0.1") + pack("i", self.advertised_port)

    def _api_versions(self, request):
        versions = array(pack("hhh", key, low, high) for key, (_, low, high) in self.apis.items())
        return pack("h", UNSUPPORTED_VERSION if request.version else 0) + versions

    def _metadata(self, request):
        def topic(name):
            count, nodes = len(self.topics.get(name, [])), array([pack("i", 1)])
            partitions = array(pack("hii", 0, at, 1) + nodes + nodes for at in range(count))
            return pack("h", 0 if count else UNKNOWN_TOPIC) + string(name) + b"\0" + partitions

        topics = array(map(topic, request.array(request.string)))
        return (
            pack("i", 0)
            + array([self._node() + string(None)])
            + string(self.cluster_id)
            + pack("i", 1)
            + topics
        )

    def _newer_metadata(self, _):
        """Always gives every topic. Each zero byte ends a structure, or the header, with no tagged field."""
        nodes = compact([pack("i", 1)])

        def topic(name, partitions):
            leaders = (pack("hiii", 0, at, 1, it.epoch) for at, it in enumerate(partitions))
            described = compact(it + nodes + nodes + compact([]) + b"\0" for it in leaders)
            return pack("h", 0) + compact(name) + self.topic_id.bytes + b"\0" + described + pack("ib", 0, 0)

        node = pack("i", 1) + compact("127.0.0.1") + pack("ibb", self.advertised_port, 0, 0)
        cluster = compact([node]) + compact(self.cluster_id) + pack("i", 1)
        return (
            pack("bi", 0, 0) + cluster + compact(topic(*it) for it in self.topics.items()) + pack("ib", 0, 0)
        )

    def _offset_for_leader_epoch(self, request):
        def topic(name, asked):
            ends = ((at, epoch, self.topics[name][at].end_of_epoch(epoch)) for at, _, epoch in asked)
            return string(name) + array(pack("hiiq", 0, *it) for it in ends)

        return pack("i", 0) + array(topic(*it) for it in request.topics(lambda: request.read("iii")))

    def _find_coordinator(self, request):
        """Denies every group, as a cluster does to a user who may only read topics."""
        _, is_transaction = request.string(), request.read("b")
        return pack("ih", 0, 0 if is_transaction else GROUP_DENIED) + string(None) + self._node()

    def _produce(self, request):
        request.string(), request.read("hi")
        topics = request.topics(lambda: (request.read("i"), request.take(request.read("i"))))
        self.changed.notify_all()
        return self._each(topics, lambda it, batch: pack("hqq", 0, it.append(batch), -1)) + pack("i", 0)

    def _list_offsets(self, request):
        _, is_committed = request.read("ib")
        topics = request.topics(lambda: request.read("iq"))
        return pack("i", 0) + self._each(
            topics, lambda it, at: pack("hqq", 0, -1, it.offset_at(at, is_committed))
        )

    def _fetch(self, request):
        _, wait, _, _, is_committed = request.read("iiiib")
        topics = request.topics(lambda: request.read("iqi"))
        asked = [(self.topics[name][at], offset) for name, each in topics for at, offset, _ in each]
        self.changed.wait_for(
            lambda: any(it.visible_end(is_committed) != at for it, at in asked), wait / 1000
        )

        is_first = True

        def answer(partition, offset, bytes_max):
            nonlocal is_first
            error = 0 if partition.first <= offset <= partition.end else OFFSET_OUT_OF_RANGE
            aborted = [pack("qq", *it[:2]) for it in partition.aborted if is_committed and it[2] >= offset]
            records = b"" if error else partition.read(offset, bytes_max, is_committed, is_first)
            is_first = is_first and not records
            return (
                pack("hqq", error, partition.end, partition.visible_end(True))
                + array(aborted)
                + sized(records)
            )

        return pack("i", 0) + self._each(topics, answer)

    def _init_producer_id(self, _):
        self.producers += 1
        return pack("ihqh", 0, 0, self.producers, 0)

    def _add_partitions(self, request):
        request.string(), request.read("qh")
        return pack("i", 0) + self._each(request.topics(lambda: [request.read("i")]), lambda _: pack("h", 0))

    def _end_transaction(self, request):
        request.string()
        producer, _, commits = request.read("qhb")
        for partitions in self.topics.values():
            for partition in partitions:
                partition.end_transaction(producer, commits)
        self.changed.notify_all()
        return pack("ih", 0, 0)
