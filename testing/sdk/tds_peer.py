"""A scripted SQL Server: enough of [MS-TDS] to log a client in, read its statements, and answer."""

import contextlib
import io
import re
import socketserver
import ssl
import struct
import threading
from dataclasses import dataclass, field

BATCH, RPC, REPLY, LOGIN, PRELOGIN = 1, 3, 4, 0x10, 0x12
ENCRYPT_OFF, ENCRYPT_ON, ENCRYPT_NOT_SUPPORTED = 0, 1, 2
NULL, INTEGER, FLOAT, NVARCHAR = 0x1F, 0x26, 0x6D, 0xE7
COLLATION = bytes([0x09, 0x04, 0xD0, 0x00, 0x34])


def wide(text, length="B"):
    encoded = text.encode("utf-16-le")
    return struct.pack(f"<{length}", len(encoded) // 2) + encoded


def token(kind, content):
    return struct.pack("<BH", kind, len(content)) + content


def done(count=None, status=0):
    return struct.pack("<BHHQ", 0xFD, status | (0x10 if count is not None else 0), 0, count or 0)


def error(number, message):
    content = struct.pack("<IBB", number, 1, 14) + wide(message, "H") + wide("peer") + wide("") + bytes(4)
    return token(0xAA, content) + done(status=2)


def result(rows):
    """Rows of text."""
    width = len(rows[0]) if rows else 1
    column = struct.pack("<IHBH", 0, 1, NVARCHAR, 8000) + COLLATION + wide("")
    cells = [[str(it).encode("utf-16-le") for it in row] for row in rows]
    body = b"".join(b"\xd1" + b"".join(struct.pack("<H", len(it)) + it for it in row) for row in cells)
    return struct.pack("<BH", 0x81, width) + column * width + body + done(len(rows))


def typed_result(columns, rows):
    """`columns` gives each name's TYPE_INFO. A row holds its values' bytes, each of up to 255, or text."""

    def cell(value):
        if isinstance(value, str):
            return struct.pack("<H", 2 * len(value)) + value.encode("utf-16-le")
        return bytes([len(value)]) + value

    described = b"".join(struct.pack("<IH", 0, 1) + kind + wide(name) for name, kind in columns.items())
    body = b"".join(b"\xd1" + b"".join(map(cell, row)) for row in rows)
    return struct.pack("<BH", 0x81, len(columns)) + described + body


def variant_result():
    """One `sql_variant` that holds an int, as from a trigger's `SELECT SERVERPROPERTY(…)`."""
    column = struct.pack("<BHIHBI", 0x81, 1, 0, 1, 0x62, 8009) + wide("")
    return column + struct.pack("<BIBBi", 0xD1, 6, 0x38, 0, 7) + done(1, status=1)


def redirect(server, port):
    target = struct.pack("<BH", 0, port) + wide(server, "H")
    return token(0xE3, struct.pack("<BH", 20, len(target)) + target + bytes(2))


def parameters(stream):
    """Gives the value of each parameter of a call."""

    def number(form):
        return struct.unpack(f"<{form}", stream.read(struct.calcsize(f"<{form}")))[0]

    while length := stream.read(1):
        stream.read(2 * length[0] + 1)
        kind = number("B")
        if kind == NULL:
            yield None
        elif kind == NVARCHAR:
            is_long = number("H") == 0xFFFF
            stream.read(len(COLLATION))
            size = number("q" if is_long else "h")
            if is_long and size != -1:
                data = b"".join(iter(lambda: stream.read(number("I")), b""))
            else:
                data = None if size == -1 else stream.read(size)
            yield data and data.decode("utf-16-le")
        else:
            number("B")
            data = stream.read(number("B"))
            form = {INTEGER: "<q", FLOAT: "<d"}.get(kind)
            yield (struct.unpack(form, data)[0] if form else data) if data else None


@dataclass
class Login:
    server: str
    password: str
    is_encrypted: bool
    statements_are_encrypted: bool = False


@dataclass
class Peer:
    """`answer(sql, parameters)` gives the tokens for a statement. A parameter is its type and value."""

    certificate: tuple
    answer: object
    offers_encryption: bool = True
    redirect_to: tuple = None
    logins: list = field(default_factory=list)

    def __enter__(self):
        self.server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Session)
        self.server.daemon_threads, self.server.peer, self.port = True, self, self.server.server_address[1]
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()


class Session(socketserver.BaseRequestHandler):
    tls = None

    def read(self, count):
        data = b""
        while len(data) < count:
            try:
                part = self.tls.read(count - len(data)) if self.tls else self.receive_raw(count - len(data))
            except ssl.SSLWantReadError:
                self.incoming.write(self.receive_raw(1 << 16))
            else:
                data += part
        return data

    def receive_raw(self, count):
        if not (data := self.request.recv(count)):
            raise ConnectionResetError
        return data

    def receive(self):
        message = b""
        while True:
            kind, status, length = struct.unpack(">BBH4x", self.read(8))
            message += self.read(length - 8)
            if status & 1:
                return kind, message

    def send(self, message, kind=REPLY):
        for at in range(0, len(message), 4000):
            part = message[at : at + 4000]
            packet = struct.pack(">BBH4x", kind, at + 4000 >= len(message), len(part) + 8) + part
            if self.tls:
                self.tls.write(packet)
            self.request.sendall(self.outgoing.read() if self.tls else packet)

    def shake_hands(self, peer):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.load_cert_chain(*peer.certificate)
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        tls = context.wrap_bio(self.incoming, self.outgoing, server_side=True)
        while not self.tls:
            kind, message = self.receive()
            assert kind == PRELOGIN
            self.incoming.write(message)
            is_done = False
            with contextlib.suppress(ssl.SSLWantReadError):
                tls.do_handshake()
                is_done = True
            self.send(self.outgoing.read(), PRELOGIN)
            self.tls = tls if is_done else None

    def log_in(self, peer):
        _, hello = self.receive()
        offset = next(at for option, at, _ in struct.iter_unpack(">BHH", hello[:10]) if option == 1)
        level = hello[offset] if peer.offers_encryption else ENCRYPT_NOT_SUPPORTED
        self.send(struct.pack(">BHHBHHB6xB", 0, 11, 6, 1, 17, 1, 0xFF, level))
        if level != ENCRYPT_NOT_SUPPORTED:
            self.shake_hands(peer)
        kind, login = self.receive()
        assert kind == LOGIN

        def part(at):
            start, length = struct.unpack_from("<HH", login, at)
            return login[start : start + 2 * length]

        password = bytes((it ^ 0xA5) >> 4 | (it ^ 0xA5) << 4 & 0xFF for it in part(44))
        texts = (it.decode("utf-16-le") for it in (part(52), password))
        peer.logins.append(Login(*texts, bool(self.tls), level == ENCRYPT_ON))
        if level == ENCRYPT_OFF:
            self.tls = None
        accepted = token(0xAD, b"\x01\x74\x00\x00\x04" + wide("peer") + bytes([16, 0, 0, 0]))
        self.send(accepted + (redirect(*peer.redirect_to) if peer.redirect_to else b"") + done())

    def handle(self):
        peer = self.server.peer
        with contextlib.suppress(OSError):
            self.log_in(peer)
            while True:
                kind, message = self.receive()
                message = message[struct.unpack_from("<I", message)[0] :]
                if kind == BATCH:
                    self.send(peer.answer(message.decode("utf-16-le"), []))
                else:
                    assert kind == RPC
                    sql, declarations, *values = parameters(io.BytesIO(message[6:]))
                    types = re.findall(r"@P\d+ (\w+)", declarations or "")
                    self.send(peer.answer(sql, list(zip(types, values, strict=True))))
