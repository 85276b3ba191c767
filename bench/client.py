"""Calls SQS and SNS on many connections at once, so that the server shares its commits as it does in use."""

import contextlib
import http.client
import json
import socket
from collections.abc import Iterator
from urllib.parse import urlencode
from xml.etree import ElementTree

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from harness import Server
from keyed import secret_of

CONNECTIONS = 32
SIGNER = SigV4Auth(Credentials("admin", secret_of("admin")), "sqs", "us-east-1")

Entries = list[dict[str, str]]


def flattened(name: str, entries: Entries) -> dict[str, str]:
    """A list, as the Query protocol has it."""
    return {f"{name}.{at}.{key}": value for at, it in enumerate(entries, 1) for key, value in it.items()}


class Client(contextlib.ExitStack):
    """Speaks to SQS in JSON. To a server with TLS, it signs as the key `admin`."""

    def __init__(self, server: Server) -> None:
        super().__init__()
        self.server = server
        self.sockets = [self.enter_context(self.connect()) for _ in range(CONNECTIONS)]

    def connect(self) -> socket.socket:
        plain, trust = socket.create_connection(("127.0.0.1", self.server.port)), self.server.trust
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return trust.wrap_socket(plain, server_hostname="127.0.0.1") if trust else plain

    def post(self, body: str, headers: dict[str, str]) -> bytes:
        headers |= {"Host": f"127.0.0.1:{self.server.port}", "Content-Length": str(len(body))}
        if self.server.trust:
            SIGNER.add_auth(request := AWSRequest("POST", self.server.endpoint, headers, body))
            headers = dict(request.headers)
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"POST / HTTP/1.1\r\n{lines}\r\n{body}".encode()

    def form(self, **fields: object) -> bytes:
        return self.post(urlencode(fields), {"Content-Type": "application/x-www-form-urlencoded"})

    def sqs(self, action: str, **fields: object) -> bytes:
        headers = {"X-Amz-Target": f"AmazonSQS.{action}", "Content-Type": "application/x-amz-json-1.0"}
        return self.post(json.dumps(fields), headers)

    def batch(self, action: str, queue: str, entries: Entries) -> bytes:
        return self.sqs(action, QueueUrl=queue, Entries=entries)

    def messages(self, answer: bytes) -> Entries:
        return json.loads(answer).get("Messages", [])

    def exchange(self, requests: list[bytes]) -> list[bytes]:
        answers = []
        for first in range(0, len(requests), CONNECTIONS):
            sent = list(zip(self.sockets, requests[first : first + CONNECTIONS], strict=False))
            for connection, request in sent:
                connection.sendall(request)
            for connection, _ in sent:
                response = http.client.HTTPResponse(connection)
                response.begin()
                answers.append(response.read())
                if response.status != 200 or b"SenderFault" in answers[-1]:
                    raise SystemExit(f"A call was refused: {answers[-1].decode()}")
        return answers

    def drain(self, queue: str) -> Iterator[str]:
        receive = self.sqs("ReceiveMessage", QueueUrl=queue, MaxNumberOfMessages=10)
        while True:
            batches, deletes = [self.messages(it) for it in self.exchange([receive] * CONNECTIONS)], []
            for messages in filter(None, batches):
                handles = [{"Id": it["MessageId"], "ReceiptHandle": it["ReceiptHandle"]} for it in messages]
                deletes.append(self.batch("DeleteMessageBatch", queue, handles))
                yield from (it["Body"] for it in messages)
            self.exchange(deletes)
            if not all(batches):
                return


class QueryClient(Client):
    def sqs(self, action: str, **fields: object) -> bytes:
        return self.form(Version="2012-11-05", Action=action, **fields)

    def batch(self, action: str, queue: str, entries: Entries) -> bytes:
        return self.sqs(action, QueueUrl=queue, **flattened(f"{action}RequestEntry", entries))

    def messages(self, answer: bytes) -> Entries:
        found = ElementTree.fromstring(answer).iterfind(".//{*}Message")
        return [{field.tag.rpartition("}")[2]: field.text or "" for field in it} for it in found]
