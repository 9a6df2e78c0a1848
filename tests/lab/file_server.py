"""A web server that keeps files in memory, and misbehaves as a test tells it to."""

import ssl
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

from tests.lab.gram_wire import ThreadedServer, tls_context


class FileServer(ThreadedServer):
    """`tricks` maps a path to a function that takes the request's `Handler` and answers in its place."""

    def __init__(self, context=None):
        super().__init__(Handler, context)
        self.files = {}
        self.uploads = defaultdict(list)
        self.asked = Counter()
        self.tricks = {}
        self.requests = []  # the method, path and headers of each
        self.protocol = "HTTP/1.0"  # With HTTP/1.1, it keeps its connections open.
        self.connections = 0

    @classmethod
    def of_user(cls, user):
        """Shows a proxy, as a GASS server does."""
        return cls(tls_context(user, ssl.PROTOCOL_TLS_SERVER))

    @classmethod
    def of_host(cls, cert, key):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(cert, key)
        return cls(context)


class Handler(BaseHTTPRequestHandler):
    def setup(self):
        super().setup()
        self.protocol_version = self.server.protocol
        self.server.connections += 1

    def serve(self):
        self.path = unquote(self.path)
        self.server.asked[self.path] += 1
        self.server.requests.append((self.command, self.path, self.headers))
        self.server.tricks.get(self.path, Handler.behave)(self)

    do_GET = do_PUT = do_HEAD = do_MKCOL = serve

    def behave(self):
        if self.command == "PUT":
            self.accept()
            self.server.uploads[self.path].append(self.body())
            self.answer(200)
        elif self.path in self.server.files:
            self.answer(200, self.server.files[self.path])
        else:
            self.answer(404)

    def accept(self):
        """Tell a client that waits with its upload to send it."""
        if "Expect" in self.headers:
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def body(self):
        if "Content-Length" in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"]))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def answer(self, status, content=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} if headers is None else headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass
