"""Debian's ARC-CE with its REST interface and fork back end, tuned for speed. Only the benchmark uses it."""

import signal
from contextlib import suppress
from http.client import HTTPException

from tests.lab.daemon import Daemon
from tests.lab.needs import need, need_programs, need_root
from tests.lab.network import free_port, only_loopback
from tests.lab.rest import ARC, Rest
from tests.lab.user import openssl

_CONFIGURATION = """
[common]
hostname = localhost
x509_host_key = {credentials.host_key}
x509_host_cert = {credentials.host_cert}
x509_cert_dir = {credentials.ca_dir}
[authgroup:users]
file = {credentials.grid_mapfile}
[mapping]
map_with_file = users {credentials.grid_mapfile}
[lrms]
lrms = fork
[arex]
controldir = {folder}/control
sessiondir = {folder}/session
tmpdir = {folder}/tmp
logfile = {folder}/arex.log
joblog = {folder}/jobs.log
helperlog = {folder}/helper.log
pidfile = {folder}/arex.pid
loglevel = 1
wakeupperiod = 1
maxjobs = -1 -1 -1 -1 -1
[arex/ws]
wsurl = https://localhost:{port}/arex
logfile = {folder}/ws.log
pidfile = {folder}/ws.pid
[arex/ws/jobs]
allowaccess = users
[infosys]
logfile = {folder}/infoprovider.log
loglevel = 1
[infosys/glue2]
[infosys/cluster]
[queue:fork]
"""


class ArcCe(Daemon):
    stop_signal = signal.SIGKILL  # unshare passes no other signal on

    def __init__(self, credentials):
        need_root("ARC-CE")
        need_programs("/usr/share/arc/arc-arex-start")
        need(only_loopback(), "ARC-CE listens on every address, so it runs only under tests/lab/isolate")
        self.credentials = credentials
        self.https_port = free_port()

    def configure(self):
        for name in ["control", "session", "tmp"]:
            (self.folder / name).mkdir()
        (self.folder / "tmp").chmod(0o1777)
        # Without this file its start script leaves `openssl dhparam 4096` using a whole core for many minutes.
        group = ["-algorithm", "DH", "-pkeyopt", "group:ffdhe4096"]
        openssl("genpkey", "-genparam", *group, "-out", self.folder / "control/dhparam.pem")
        settings = _CONFIGURATION.format(credentials=self.credentials, folder=self.folder, port=self.https_port)
        (self.folder / "arc.conf").write_text(settings)

    def command(self):
        # Its daemons and jobs detach, but none outlives the PID namespace. The shell stays to reap them.
        script = "/usr/share/arc/arc-arex-start && /usr/share/arc/arc-arex-ws-start && { sleep infinity & wait; }"
        namespaces = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]
        return [*namespaces, "env", f"ARC_CONFIG={self.folder}/arc.conf", "bash", "-c", script]

    def is_ready(self):
        with suppress(OSError, HTTPException), Rest(self, self.credentials.alice) as rest:
            return rest.get(f"{ARC}/jobs").status == 200
        return False

    def finished(self):
        """How many jobs have ended well. Over REST it would tell of them up to a minute late."""
        control = self.folder / "control"
        if failed := list(control.glob("job.*.failed")):
            raise RuntimeError(f"a job of ARC-CE's failed: {failed[0].read_text()}")
        return len(list(control.glob("finished/job.*.status")))
