"""The time of each HTTPS route, on a connection that is kept, and of each query to a GRAM job contact."""

import hashlib
import json
import os
from unittest.mock import Mock

from cryptography import x509

from benchmarks.stopwatch import Stopwatch
from gateway.server.rest.auth import Scope
from gateway.server.rest.routes import routes
from tests.lab.gram_wire import EVERY_STATE, GramWire, Listener, State
from tests.lab.rest import ARC, signed_chain

ROUTES = {
    f"{each.method} {each.path}" + (f"?action={each.action}" if each.action else ""): each for each in routes(Mock())
}
TRUE, SLEEP = "&(executable=/bin/true)(queue=fork)", "&(executable=/bin/sleep)(arguments=900)(queue=fork)"


class Routes(Stopwatch):
    groups = ("routes",)

    def routes(self):
        self.files()
        self.array_with_inputs()
        self.failed_jobs()
        self.live_jobs()
        assert self.samples.keys() >= ROUTES.keys(), f"not timed: {ROUTES.keys() - self.samples.keys()}"

    def call(self, route, body=None, query="", **parts):
        method, path = route.split()
        with self.timing(route):
            reply = self.rest.request(method, path.format(**parts) + query, body)
        assert reply.status < 300, (route, reply.body)
        return reply

    def order(self, order, ids, **fields):
        results = self.call(f"POST /api/actions/{order}", {"ids": ids, **fields}).json["results"]
        assert [each["job"]["id"] for each in results] == ids, results[0]

    def arc(self, action, ids):
        records = self.call(f"POST {ARC}/jobs?action={action}", {"job": [{"id": id} for id in ids]}).json["job"]
        assert [each["id"] for each in records if int(each["status-code"]) < 300] == ids, records[0]

    def files(self):
        count, content = self.size.files, b"0123456789abcde\n" * (self.size.file_bytes // 16)
        script = f"cat one; mkdir many; cd many; seq {count} | xargs touch"
        self.rest.wait(job := self.rest.script(script, "(queue=fork)", {"one": content}))
        own, session = "/api/jobs/{id}", f"{ARC}/jobs/{{id}}/session/{{path}}"
        assert len(self.call(f"GET {own}/files", id=job).json["files"]) > count
        paths = [f"many/{number}" for number in range(1, count + 1)]
        assert self.call(f"POST {own}/files", {"paths": paths}, id=job).json["files"].keys() == set(paths)
        assert self.call(f"PROPFIND {session}", id=job, path="many").body.count(b"many/") >= count
        assert content.startswith(self.call(f"GET {own}/output/{{stream}}", id=job, stream="stdout").body or b"none")
        for path in (f"{own}/files/{{path}}", session):
            self.call(f"PUT {path}", content, id=job, path="two")
            assert self.call(f"GET {path}", id=job, path="two").body == content
        self.call(f"DELETE {session}", id=job, path="two")
        self.rest.get(f"/api/jobs/{job}/files/two").expect(404)
        self.rest.order("clean", job)

    def array_with_inputs(self):
        contents = {str(number): os.urandom(1024) for number in range(self.size.files)}
        files = [
            {"path": name, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
            for name, content in contents.items()
        ]
        array = {"tasks": f"0-{self.size.files - 1}", "inputs": ["{task}"]}
        copy = '&(executable=/bin/cp)(arguments="{task}" copy)(queue=fork)'
        (job,) = self.submit(1, copy, array=array, uploads=list(contents))
        assert len(self.call("POST /api/jobs/{id}/inputs", {"files": files}, id=job).json["files"]) == len(files)
        body = b"".join([json.dumps({"files": files}).encode(), b"\n", *contents.values()])
        self.call("PUT /api/jobs/{id}/inputs", body, id=job)
        self.await_state([job], "done")
        assert b"succeeded" in self.call("GET /api/jobs/{id}/tasks", id=job).body
        query = {"ids": [f"{job}.{name}" for name in contents], "contents": True}
        assert self.call("POST /api/files", query).body.count(b'"path":"copy"') == len(contents)
        self.rest.order("clean", job)

    def failed_jobs(self):
        ids = self.submit(self.size.jobs, TRUE, outputs=["never-made"])
        for restart in (self.order, self.arc):
            self.await_state(ids, "failed")
            restart("restart", ids)
        self.await_state(ids, "failed")
        self.order("clean", ids)

    def live_jobs(self):
        """The running jobs fill the head node, so that the others wait."""
        count, wire = self.size.jobs, GramWire(self.user, self.site)
        wire.await_state(contact := wire.submit(SLEEP), State.ACTIVE)
        running = self.submit(self.size.running, SLEEP)
        delegation = self.delegate()
        waiting = {"jobs": [{"description": TRUE, "delegation": delegation}] * count}
        ids = [each["id"] for each in self.call("POST /api/jobs", waiting).json["results"]]
        made = self.call(f"POST {ARC}/jobs?action=new", TRUE, f"&instances={count}").json["job"]
        arc_ids = [each["id"] for each in made]
        self.queries(ids)
        self.gram_queries(wire, contact)  # Its job ends, and makes way for the last of `running`.
        self.await_state(running, "running")
        for order, state in (("suspend", "suspended"), ("resume", "running")):
            self.order(order, running)
            self.await_state(running, state)
        self.order("hold", ids)
        self.order("release", ids)
        self.order("renew", ids, delegation=delegation)
        self.sign(delegation, self.call(f"POST {ARC}/delegations/{{id}}?action=renew", id=delegation))
        self.order("cancel", ids)
        self.arc("kill", arc_ids)
        self.await_state(ids + arc_ids, "cancelled")
        self.arc("clean", arc_ids)
        self.call(f"POST {ARC}/delegations/{{id}}?action=delete", id=delegation)

    def delegate(self):
        offer = self.call(f"POST {ARC}/delegations?action=new")
        delegation = offer.headers["Location"].rpartition("/")[2]
        chain = signed_chain(self.user, x509.load_pem_x509_csr(offer.body).public_key())
        self.rest.request("PUT", f"{ARC}/delegations/{delegation}", chain).expect(200)
        assert delegation in json.dumps(self.call(f"GET {ARC}/delegations").json)
        assert b"CERTIFICATE" in self.call(f"POST {ARC}/delegations/{{id}}?action=get", id=delegation).body
        return delegation

    def sign(self, delegation, offer):
        """The gateway answers once each job that has the delegation has the new proxy."""
        chain = signed_chain(self.user, x509.load_pem_x509_csr(offer.body).public_key())
        self.call(f"PUT {ARC}/delegations/{{id}}", chain, id=delegation)

    def queries(self, ids):
        assert len(self.call("GET /api/jobs", query=f"?limit={len(ids)}").json["jobs"]) == len(ids)
        assert len(self.call(f"GET {ARC}/jobs").json["job"]) > len(ids)
        assert [each["job"]["id"] for each in self.call("POST /api/status", {"ids": ids}).json["results"]] == ids
        for action in ("status", "info", "delegations"):
            self.arc(action, ids)
        assert self.call("GET /api/jobs/{id}", id=ids[0]).json["why"]
        assert self.call(f"GET {ARC}/jobs/{{id}}/diagnose/{{name}}", id=ids[0], name="errors").body
        assert b"macos" in self.call(f"GET {ARC}/info").body
        for name, route in ROUTES.items():
            assert route.rule is not Scope.PUBLIC or self.call(name).body

    def gram_queries(self, wire, contact):
        """Each is on a new connection, as the protocol has it."""

        def query(row, words):
            with self.timing(f"GRAM {row}"):
                reply = wire.query(contact, words)
            assert reply["failure-code"] == 0, reply
            return reply["status"]

        with self.timing("GRAM ping"):
            assert wire.ping().http_status == 200
        with self.timing("GRAM renew"):
            assert wire.renew(contact)["failure-code"] == 0
        assert query("status", "status") == State.ACTIVE
        with Listener(self.user) as listener:
            query("register", f"register {EVERY_STATE} {listener.url}")
            query("signal, to suspend", "signal 2 now")
            listener.await_state(contact, State.SUSPENDED)
            query("signal, to resume", "signal 3 now")
            query("unregister", f"unregister {listener.url}")
        query("cancel", "cancel")
        wire.await_state(contact, State.FAILED)


def figures(runs, wanted):
    return Routes.figures(runs, wanted)
