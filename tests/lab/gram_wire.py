"""GRAM spoken by hand, for what the Globus tools cannot ask. It owes nothing to the gateway's code, and suits GRAM5."""

import re
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from tests.lab.gatekeeper import Gatekeeper
from tests.lab.user import User
from tests.lab.waiting import wait_until

EVERY_STATE = 0xFFFFF
SECONDS = 60
_PROXY_CERT_INFO = x509.ObjectIdentifier("1.3.6.1.5.5.7.1.14")
_FULL = bytes.fromhex("300c300a06082b06010505071501")
_LIMITED = bytes.fromhex("300f300d060b2b060104019b5001010109")


class State(IntEnum):
    UNKNOWN = 0
    PENDING = 1
    ACTIVE = 2
    FAILED = 4
    DONE = 8
    SUSPENDED = 16
    UNSUBMITTED = 32
    STAGE_IN = 64
    STAGE_OUT = 128


@dataclass(frozen=True)
class Message:
    """A reply or a callback. `message["status"]` is a field of its body, as a number if it is one."""

    head: str
    body: bytes

    @classmethod
    def read(cls, file):
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            if not (line := file.readline()):
                raise ConnectionError(f"the connection closed after {head!r}")
            head += line
        length = re.search(rb"Content-Length: (\d+)", head)
        return cls(head.decode(), file.read(int(length[1])) if length else b"")

    @property
    def http_status(self):
        return int(self.head.split()[1])

    @property
    def fields(self):
        found = re.findall(r'([\w-]+): (?:"((?:[^"\\]|\\.)*)"|(.*?))\r\n', self.body.decode(), re.DOTALL)
        return {name: bare or re.sub(r"\\(.)", r"\1", in_quotes) for name, in_quotes, bare in found}

    def __getitem__(self, name):
        value = self.fields[name]
        return int(value) if value.isdigit() else value

    @property
    def codes(self):
        """The state and the error of a callback. A query's reply has the job's own error too."""
        errors = (self[name] for name in ("failure-code", "job-failure-code") if name in self.fields)
        return State(self["status"]), *errors


def quoted(text):
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def post(target, *lines):
    """A request with these lines for its body."""
    body = "".join(f"{line}\r\n" for line in lines).encode() + (b"\0" if lines else b"")
    headers = f"Host: localhost\r\nContent-Type: application/x-globus-gram\r\nContent-Length: {len(body)}\r\n"
    return f"POST {target} HTTP/1.1\r\n{headers}\r\n".encode() + body


def job_request(rsl, target="/jobmanager-fork", callback=None, mask=EVERY_STATE):
    lines = f"job-state-mask: {mask}", f"callback-url: {callback or quoted('')}", f"rsl: {quoted(rsl)}"
    return post(target, "protocol-version: 2", *lines)


def tls_context(user, side=ssl.PROTOCOL_TLS_CLIENT):
    """Shows the user's proxy, and wants a certificate or proxy from the user's CAs, whatever its name."""
    context = ssl.SSLContext(side)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_ALLOW_PROXY_CERTS
    context.load_verify_locations(capath=user.ca_dir)
    context.load_cert_chain(user.proxy)
    return context


def delegate(user, request, *, limited=True, seconds=None):
    """The DER chain that answers a DER request, the new proxy first. It ends with its signer, or after `seconds`."""
    pem, now, serial = user.proxy.read_bytes(), datetime.now(UTC), x509.random_serial_number() % 2**31
    chain = x509.load_pem_x509_certificates(pem)
    proxy = x509.CertificateBuilder(
        issuer_name=chain[0].subject,
        subject_name=x509.Name([*chain[0].subject, x509.NameAttribute(x509.NameOID.COMMON_NAME, str(serial))]),
        public_key=x509.load_der_x509_csr(request).public_key(),
        serial_number=serial,
        not_valid_before=now - timedelta(minutes=5),
        not_valid_after=now + timedelta(seconds=seconds) if seconds else chain[0].not_valid_after_utc,
    ).add_extension(x509.UnrecognizedExtension(_PROXY_CERT_INFO, _LIMITED if limited else _FULL), critical=True)
    key = load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
    return [each.public_bytes(Encoding.DER) for each in (proxy.sign(key, SHA256()), *chain)]


class Connection:
    """One TLS connection to a port of localhost, for any bytes."""

    def __init__(self, port, context):
        self.socket = context.wrap_socket(socket.create_connection(("127.0.0.1", port), SECONDS))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._file = self.socket.makefile("rb")
        self.read, self.write = self._file.read, self.socket.sendall

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self.socket.close()

    def ask(self, request):
        self.write(request)
        return Message.read(self._file)


@dataclass(frozen=True)
class GramWire:
    """One user's requests to one server. Vary it with `dataclasses.replace`."""

    user: User
    server: Gatekeeper
    tls: ssl.TLSVersion = ssl.TLSVersion.TLSv1_3
    limited: bool = True  # whether the proxies that it delegates are
    proxy_seconds: int | None = None  # how long they last

    def connect(self, port):
        context = tls_context(self.user)
        context.minimum_version = context.maximum_version = self.tls
        return Connection(port, context)

    def gatekeeper(self, delegating=True):
        """A connection on which GSI is over, and the request is due."""
        connection = self.connect(self.server.gram_port)
        if self.tls is ssl.TLSVersion.TLSv1_3 and connection.read(1) != b"\0":
            raise ConnectionError("the gatekeeper did not end the handshake with a NUL")
        connection.write(b"D" if delegating else b"0")
        if delegating:
            header = connection.read(4)
            connection.write(self._delegate(header + connection.read(int.from_bytes(header[2:])))[0])
        return connection

    def ask_gatekeeper(self, request, delegating=True):
        with self.gatekeeper(delegating) as connection:
            return connection.ask(request)

    def ping(self, service="jobmanager"):
        return self.ask_gatekeeper(post(f"ping/{service}"), delegating=False)

    def request(self, rsl, service="fork", **terms):
        """`terms` are `callback`, a URL, and `mask`."""
        return self.ask_gatekeeper(job_request(rsl, f"/jobmanager-{service}", **terms))

    def submit(self, rsl, service="fork", **terms):
        """The contact of a job that must be accepted."""
        reply = self.request(rsl, service, **terms)
        assert reply["status"] in (0, 110), reply
        return reply["job-manager-url"]

    def query(self, job, command):
        with self.connect(urlsplit(job).port) as connection:
            return connection.ask(_query(job, command))

    def await_state(self, job, *states):
        """The first reply to `status` that has one of the states."""
        return wait_until(lambda: (r := self.query(job, "status"))["status"] in states and r, f"{job} to be {states}")

    def renew(self, job):
        """Delegates the user's proxy to the job, and returns the last reply."""
        with self.connect(urlsplit(job).port) as connection:
            if (reply := connection.ask(_query(job, "renew")))["failure-code"]:
                return reply
            connection.write(b"\0\0\0\1D")
            chain = b"".join(self._delegate(connection.read(int.from_bytes(connection.read(4)))))
            return connection.ask(len(chain).to_bytes(4) + chain)

    def _delegate(self, request):
        return delegate(self.user, request, limited=self.limited, seconds=self.proxy_seconds)


def _query(job, command):
    return post(urlsplit(job).path, "protocol-version: 2", quoted(command))


class ThreadedServer(ThreadingTCPServer):
    """Serves on loopback for the length of a `with` block; over TLS if it is given a context."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, handler, context=None):
        super().__init__(("127.0.0.1", 0), handler)
        self._context = context
        self.url = f"{'https' if context else 'http'}://localhost:{self.server_address[1]}"

    def __enter__(self):
        Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, address):
        request.settimeout(SECONDS)
        with suppress(OSError), self._context.wrap_socket(request, True) if self._context else request as connection:
            super().finish_request(connection, address)


class Listener(ThreadedServer):
    """Takes callbacks at `url`, with the user's identity."""

    def __init__(self, user):
        super().__init__(_Callback, tls_context(user, ssl.PROTOCOL_TLS_SERVER))
        self.url += "/"
        self.callbacks = []
        self.connections_ended = 0

    def shutdown_request(self, request):
        super().shutdown_request(request)
        self.connections_ended += 1

    def about(self, job):
        return [each for each in self.callbacks if urlsplit(each["job-manager-url"]).path == urlsplit(job).path]

    def states(self, job):
        return [State(each["status"]) for each in self.about(job)]

    def await_state(self, job, *states, nth=1):
        """The nth callback with one of the states."""
        told = wait_until(
            lambda: [c for c in self.about(job) if c["status"] in states][nth - 1 :], f"{states} of {job}"
        )
        return told[0]

    def await_end(self, job, nth=1):
        return self.await_state(job, State.DONE, State.FAILED, nth=nth)


class _Callback(StreamRequestHandler):
    def handle(self):
        self.server.callbacks.append(Message.read(self.rfile))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
