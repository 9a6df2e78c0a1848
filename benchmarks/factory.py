"""A load client that calls as a pilot factory does: a new connection, with a full TLS handshake, for each request.

It must cost far less than the servers, which share the machine's cores with it. So it prepares one TLS context, writes
HTTP by hand, and uses the OpenSSL inside `cryptography`, whose handshakes cost a fraction of Debian 12's.
"""

import json
import re
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

from OpenSSL import SSL

from tests.lab.rest import ARC

IN_FLIGHT = 8
_TIMEOUT = struct.pack("ll", 60, 0)  # a timeval. With Python's own timeout, pyOpenSSL would not wait at all.


class Refused(Exception):
    """The server did not do what it was asked."""


class Factory:
    """Calls a server with a proxy file or with a token. `cpu_seconds` adds up what its calls have cost it."""

    def __init__(self, server, proxy=None, token=None):
        self._port = server.https_port
        self._context = SSL.Context(SSL.TLS_CLIENT_METHOD)
        self._context.load_verify_locations(None, server.credentials.ca_dir)
        self._context.set_verify(SSL.VERIFY_PEER)
        if proxy:
            self._context.use_certificate_chain_file(proxy)
            self._context.use_privatekey_file(proxy)
        self._headers = f"Host: localhost:{self._port}\r\nAccept: application/json\r\n"
        if token:
            self._headers += f"Authorization: Bearer {token}\r\n"
        self.cpu_seconds = 0

    def submit(self, description):
        """Submit one job, and return its id."""
        (record,) = self._act("new", "application/xml", description, expected="201")
        return record["id"]

    def poll(self, ids):
        records = self._act("status", "application/json", json.dumps({"job": [{"id": id} for id in ids]}), "200")
        if [record["id"] for record in records] != ids:
            raise Refused(records)

    def open_delegation(self):
        """Have the server make a key, which is nearly all that a delegation costs it."""
        reply = self._post("delegations?action=new", "application/json", "")
        if b"CERTIFICATE REQUEST" not in reply:
            raise Refused(reply)

    def repeat(self, call, times):
        """Make the call so many times, with IN_FLIGHT of them under way at once. Return how many succeeded.

        About one handshake in 200 with ARC-CE fails, for an unknown reason. So a few failures are only counted.
        """
        failures = []

        def share(first):
            start = time.thread_time()
            for _ in range(first, times, IN_FLIGHT):
                try:
                    call()
                except (SSL.Error, Refused) as error:
                    failures.append(error)
            return time.thread_time() - start

        with ThreadPoolExecutor(IN_FLIGHT) as threads:
            self.cpu_seconds += sum(threads.map(share, range(IN_FLIGHT)))
        if len(failures) > 1 + times // 10:
            raise failures[0]
        return times - len(failures)

    def _act(self, action, media_type, body, expected):
        """Return the reply's records. Fails unless each has the expected status code."""
        records = json.loads(self._post(f"jobs?action={action}", media_type, body))["job"]
        records = records if isinstance(records, list) else [records]
        if any(record["status-code"] != expected for record in records):
            raise Refused(records)
        return records

    def _post(self, path, media_type, body):
        head = f"POST {ARC}/{path} HTTP/1.1\r\n{self._headers}Content-Type: {media_type}\r\n"
        with socket.socket() as tcp:
            tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # as curl does
            tcp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _TIMEOUT)
            tcp.connect(("127.0.0.1", self._port))
            tls = SSL.Connection(self._context, tcp)
            tls.set_connect_state()
            tls.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            reply = _read_body(tls)
            tls.shutdown()
        return reply


def _read_body(tls):
    received = b""
    while b"\r\n\r\n" not in received:
        received += tls.recv(1 << 14)
    head, _, body = received.partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 201"):
        raise Refused(received)
    length = int(re.search(rb"(?i)\ncontent-length: *(\d+)", head)[1])
    while len(body) < length:
        body += tls.recv(1 << 14)
    return body
