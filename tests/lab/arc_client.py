"""The ARC REST interface, as one caller would use it on gridgate or on ARC-CE."""

import subprocess
import time
from dataclasses import dataclass
from urllib.parse import quote

from cryptography.hazmat.primitives.serialization import load_pem_public_key

from tests.lab.arc_ce import ArcCe
from tests.lab.rest import ARC, Rest
from tests.lab.user import succeeded
from tests.lab.waiting import wait_until

ENDED = ("FINISHED", "FAILED", "KILLED")


def as_list(value):
    """ARC 6 writes a JSON array of one as its only element."""
    return value if isinstance(value, list) else [value]


def rest_state(states):
    """Of a state's names in several models, the one that the REST interface's clients read."""
    return next((name.removeprefix("arcrest:") for name in as_list(states) if name.startswith("arcrest:")), None)


class ArcClient(Rest):
    def __init__(self, server, user=None, token=None):
        super().__init__(server, user, token)
        self.server = server
        self.headers["Content-Type"] = "application/json"  # or ARC-CE finds no ids in a request

    def differs(self, *, gridgate, arc):
        """What to expect of this server, where the two differ on purpose."""
        return arc if isinstance(self.server, ArcCe) else gridgate

    def await_report(self, probe, what):
        """Wait until `probe`, which reads the server's reports of jobs or queues, returns something true."""

        def refreshed():
            result = probe()
            if not result and isinstance(self.server, ArcCe):
                time.sleep(1)  # A refresh is costly.
                self.server.refresh()
            return result

        return wait_until(refreshed, what, 100)

    def offer(self, id=None):
        """ARC 6.17 writes a wrong version into its certificate request, which only openssl will read."""
        path = f"{ARC}/delegations/{id}?action=renew" if id else f"{ARC}/delegations?action=new"
        reply = self.request("POST", path).expect(201)
        key = succeeded(subprocess.run(["openssl", "req", "-noout", "-pubkey"], input=reply.body, capture_output=True))
        return id or reply.headers["location"].rpartition("/")[2], load_pem_public_key(key.stdout)

    def listed(self, kind, query=""):
        """The ids of the caller's "jobs" or "delegations"."""
        reply = self.get(f"{ARC}/{kind}?{query}").expect(200)
        return [each["id"] for each in as_list(reply.json[kind.removesuffix("s")])] if reply.body else []

    def service(self):
        return (
            self.get(f"{ARC}/info?schema=glue2")
            .expect(200)
            .json["Domains"]["AdminDomain"]["Services"]["ComputingService"]
        )

    def start(self, description):
        (record,) = as_list(self.new(description))
        return ArcJob(self, record.get("id"), record)


@dataclass(frozen=True)
class ArcJob:
    client: ArcClient
    id: str | None
    accepted: dict | None = None
    """The server's answer to its submission."""

    @property
    def path(self):
        assert self.id, self.accepted
        return f"{ARC}/jobs/{self.id}"

    def action(self, action):
        assert self.id, self.accepted
        (record,) = as_list(self.client.action(action, self.id))
        return record

    def reaches(self, *states):
        """Its ComputingActivity, once that shows one of the states."""

        def activity():
            found = self.action("info")["info_document"]["ComputingActivity"]
            state = rest_state(found["State"])
            # ARC-CE gives little more than the state until it has made the job's first report.
            return state in states and "SubmissionTime" in found and found

        return self.client.await_report(activity, f"the job to be {' or '.join(states)}")

    def ended(self):
        if isinstance(self.client.server, ArcCe):  # Waiting costs less than refreshing.
            wait_until(lambda: self.diagnose("status").body.strip() == b"FINISHED", "the job to end", 100)
        return self.reaches(*ENDED)

    def finished(self):
        activity = self.ended()
        assert rest_state(activity["State"]) == "FINISHED", activity
        return activity

    def diagnose(self, name):
        return self.client.get(f"{self.path}/diagnose/{name}")

    def upload(self, name, content):
        self.client.request("PUT", f"{self.path}/session/{quote(name)}", content).expect(200)

    def read(self, name):
        return self.client.get(f"{self.path}/session/{quote(name)}").expect(200).body.decode()

    def files(self, folder=""):
        """The paths of all files in its session directory."""
        reply = self.client.get(f"{self.path}/session/{quote(folder)}").expect(200)
        listing = reply.json if reply.body else {}
        found = {folder + name for name in as_list(listing.get("file", []))}
        for name in as_list(listing.get("dir", [])):
            found |= self.files(f"{folder}{name}/")
        return found
