"""GSI's tokens and GRAM's messages, whole, in pieces and damaged, against a running gateway."""

import os
import random
import socket
import ssl
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from tests.lab.gram_wire import job_request, post, tls_context
from tests.lab.guarded_site import GuardedSite
from tests.lab.pki import LIMITED

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "60"))
DRY_RUN = job_request("&(executable=/bin/true)(dry_run=yes)(arguments=a 'b' $(HOME))(count=1)")
INSERTS = [b"\0", b"\r\n", b'"', b"\\", b"\xff", b"-", b"9" * 30, b"@", b" ", b"(", b"\x30\x82"]


@pytest.fixture(scope="module")
def site(credentials):
    with GuardedSite(credentials) as site:
        yield site


@pytest.fixture(scope="module")
def ada(site):
    return site.root.person("O=Lab,CN=Ada").proxy()


@pytest.fixture
def wire(site, ada):
    """Whatever a test sends, the gateway must log no traceback and go on serving."""
    wire, start = site.wire(ada), len(site.log())
    yield wire
    assert wire.ping().http_status == 200
    assert "Traceback" not in site.log()[start:]


def damaged(data, dice):
    data = bytearray(data)
    for _ in range(dice.choice([1, 1, 2, 5])):
        at = dice.randrange(len(data))
        data[at : at + dice.choice([0, 1, 1, 1, 4])] = dice.choice([dice.randbytes(1), dice.choice(INSERTS)])
    return bytes(data)


def last_words(connection, data):
    """Sends the data and no more, and waits until the gateway has done with it."""
    with suppress(OSError):
        connection.sendall(data)
        socket.socket.shutdown(connection, socket.SHUT_WR)
        while connection.recv(65536):
            pass


class HandDrivenTLS:
    def __init__(self, user):
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = tls_context(user).wrap_bio(self.incoming, self.outgoing)

    def hello(self):
        with suppress(ssl.SSLWantReadError):
            self.tls.do_handshake()
        return self.outgoing.read()

    def read(self, connection, send):
        while True:
            with suppress(ssl.SSLWantReadError):
                return self.tls.read()
            if records := self.outgoing.read():
                send(records)
            self.incoming.write(connection.recv(65536) or pytest.fail("the gateway hung up"))


def connect(site):
    connection = socket.create_connection(("127.0.0.1", site.gram_port), 60)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


@pytest.mark.parametrize("seed", range(4))
def test_records_may_come_bare_or_in_tokens_and_be_split_anywhere(site, wire, seed):
    dice, client = random.Random(seed), HandDrivenTLS(wire.user)

    def send(records):
        data = len(records).to_bytes(4) + records if dice.random() < 0.5 else records
        while data:
            data = data[connection.send(data[: dice.choice([1, 2, 3, 500])]) :]

    with connect(site) as connection:
        assert client.read(connection, send) == b"\0"
        client.tls.write(b"0" + post("ping/jobmanager"))
        assert client.read(connection, send).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("start", [b"\0\2\0\1\x16", b"GET / HTTP/1.1\r\n\r\n"])
def test_a_token_over_the_limit_is_refused_before_it_has_come(site, wire, start):
    with site.logging("over the limit of 131072"), connect(site) as connection:
        connection.sendall(start)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"X", "does not speak GSI"),
        (b"0GET / HTTP/1.1\r\n\r\n", "is not a GRAM request"),
        (b"0POST /" + b"x" * 4096, "more than 4096 bytes"),
        (b"0POST /jobmanager HTTP/1.1\r\nContent-Length: 64000\r\n\r\n", "63999"),
        (b"0" + post("/jobmanager", 'rsl: "unclosed'), "cannot be read"),
        (b"Dnot DER", "is not a certificate"),
        (b"D\x30\x82\0\1\0", "is not a certificate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request_is_refused_with_the_reason(site, wire, data, reason):
    with site.logging(reason), wire.connect(site.gram_port) as connection:
        connection.write(data)
        assert b"HTTP/1.1 " in connection.read()


def test_damaged_handshakes_do_no_harm(site, wire):
    dice, hello = random.Random(1), HandDrivenTLS(wire.user).hello()
    for _ in range(ROUNDS):
        with connect(site) as connection:
            last_words(connection, damaged(dice.choice([b"", len(hello).to_bytes(4)]) + hello, dice))


def test_damaged_client_certificates_do_no_harm(site, ada, wire, tmp_path):
    dice, der = random.Random(2), ada.chain[1].public_bytes(Encoding.DER)
    user = ada.as_user(tmp_path, site.ca_dir)
    proxy_and_key = ada.pem.removesuffix(ada.chain[1].public_bytes(Encoding.PEM)).decode()
    for _ in range(ROUNDS):
        at = dice.randrange(len(der) - 256)
        user.proxy.write_text(proxy_and_key + ssl.DER_cert_to_PEM_cert(der[:at] + dice.randbytes(1) + der[at + 1 :]))
        with suppress(OSError), connect(site) as plain, tls_context(user).wrap_socket(plain) as connection:
            last_words(connection, b"0")


def test_damaged_delegations_and_requests_do_no_harm(site, ada, wire):
    dice = random.Random(3)
    for _ in range(ROUNDS):
        with wire.connect(site.gram_port) as connection:
            connection.write(b"D")
            header = connection.read(5)[1:]
            key = x509.load_der_x509_csr(header + connection.read(int.from_bytes(header[2:]))).public_key()
            parts = [ada.proxy(LIMITED, key=key).certificate.public_bytes(Encoding.DER), DRY_RUN]
            victim = dice.randrange(2)
            parts[victim] = damaged(parts[victim], dice)
            last_words(connection.socket, b"".join(parts))


def test_damaged_queries_do_no_harm(wire):
    dice, job = random.Random(4), urlsplit(wire.submit("&(executable=/bin/true)(two_phase=600)"))
    commands = ["status", "signal 6 1", "signal 7 &(stdout=/dev/null)", "signal 8 1 1", "unregister x", "renew"]
    for _ in range(ROUNDS):
        body = damaged(f'protocol-version: 2\r\n"{dice.choice(commands)}"\r\n'.encode(), dice)
        head = f"POST {job.path} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n".encode()
        with wire.connect(job.port) as connection:
            last_words(connection.socket, head + body + damaged(b"\0\0\0\1D\0\0\0\5\x30\x82\0\1\0", dice))
