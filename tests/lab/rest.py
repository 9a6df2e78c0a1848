"""A plain HTTPS client for both interfaces, from the standard library, so that it owes nothing to gridgate's own."""

import http.client
import json
import select
import ssl
from dataclasses import dataclass
from urllib.parse import quote

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from gateway.security.proxies import Credential, Policy

ARC = "/arex/rest/1.0"
ENDED = ("done", "failed", "cancelled")


@dataclass(frozen=True)
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def message(self):
        return self.json["error"]["message"]

    def expect(self, status):
        assert self.status == status, self.body
        return self


class Rest:
    """Calls as a user with a proxy, with a token, or as nobody. It keeps its connection while the server does."""

    def __init__(self, server, user=None, token=None):
        self.user = user
        self.context = ssl.create_default_context(capath=server.credentials.ca_dir)
        if user:
            self.context.load_cert_chain(user.proxy)
        self.headers = {"Accept": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        self.connection = http.client.HTTPSConnection(
            "localhost", server.https_port, context=self.context, timeout=90, blocksize=1 << 20
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.connection.close()

    def begin(self, method, path, body=None, headers=None):
        """The response with its body unread."""
        if self.connection.sock and self._was_dropped():
            self.connection.close()
        body = json.dumps(body) if isinstance(body, dict) else body
        self.connection.request(
            method, path, body.encode() if isinstance(body, str) else body, self.headers | (headers or {})
        )
        return self.connection.getresponse()

    def request(self, method, path, body=None, headers=None):
        response = self.begin(method, path, body, headers)
        return Reply(response.status, response.headers, response.read())

    def get(self, path, **headers):
        return self.request("GET", path, headers=headers)

    def _was_dropped(self):
        return bool(select.select([self.connection.sock], [], [], 0)[0])

    # Our own interface.

    def try_submit(self, description, **fields):
        reply = self.request("POST", "/api/jobs", {"jobs": [{"description": description, **fields}]})
        return reply.expect(200).json["results"][0]

    def submit(self, description, files=None, **fields):
        """Submits, uploads `files` (contents by name), and returns the job's id."""
        result = self.try_submit(description, **({"uploads": list(files)} if files else {}) | fields)
        assert "error" not in result, result
        for name, content in (files or {}).items():
            self.request("PUT", f"/api/jobs/{result['id']}/files/{quote(name)}", content).expect(200)
        return result["id"]

    def script(self, text, rsl="", files=None, **fields):
        """Submits a shell script, whose streams go to `out` and `err`."""
        files = {"job.sh": f"#!/bin/sh\n{text}\n", **(files or {})}
        return self.submit(f"&(executable=job.sh)(stdout=out)(stderr=err){rsl}", files, **fields)

    def job(self, id, query=""):
        return self.get(f"/api/jobs/{id}?{query}").expect(200).json

    def wait(self, id, *states):
        """The job, once it is in one of the states, or by default has ended."""
        job = self.job(id)
        while job["state"] not in (states or ENDED):
            assert job["state"] not in ENDED, job
            job = self.job(id, f"wait=30&seen={job['state']}")
        return job

    def file(self, id, name):
        return self.get(f"/api/jobs/{id}/files/{quote(name)}").expect(200).body

    def order(self, order, *ids, **fields):
        return self.request("POST", f"/api/actions/{order}", {"ids": ids, **fields}).expect(200).json["results"]

    # ARC's.

    def new(self, description, query="", headers=None):
        return self.request("POST", f"{ARC}/jobs?action=new&{query}", description, headers).expect(201).json["job"]

    def action(self, action, *ids):
        named = {"job": [{"id": id} for id in ids]}
        return self.request("POST", f"{ARC}/jobs?action={action}", named).expect(201).json["job"]

    def offer(self, id=None):
        """A delegation's id, and the key that is to be signed for it."""
        path = f"{ARC}/delegations/{id}?action=renew" if id else f"{ARC}/delegations?action=new"
        reply = self.request("POST", path).expect(201)
        return id or reply.headers["location"].rpartition("/")[2], x509.load_pem_x509_csr(reply.body).public_key()

    def delegate(self, id=None, lifetime=None, signer=None):
        id, key = self.offer(id)
        self.request("PUT", f"{ARC}/delegations/{id}", signed_chain(signer or self.user, key, lifetime)).expect(200)
        return id


def signed_chain(user, key, lifetime=None):
    signer = Credential.from_pem(user.proxy.read_bytes())
    chain = signer.sign_proxy(key, Policy.FULL, lifetime), *signer.chain
    return b"".join(each.public_bytes(Encoding.PEM) for each in chain)
