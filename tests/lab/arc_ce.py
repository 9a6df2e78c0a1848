"""The other server that gridgate replaces: Debian's ARC-CE with its REST interface, tuned for speed."""

import shutil
import signal
import subprocess
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit

from tests.lab.daemon import Daemon
from tests.lab.file_server import FileServer, Handler
from tests.lab.needs import need, need_programs, need_root
from tests.lab.network import free_port, only_loopback
from tests.lab.rest import ARC, Rest
from tests.lab.user import openssl, succeeded
from tests.lab.waiting import wait_until

_CONFIGURATION = """
[common]
hostname = localhost
x509_host_key = {credentials.host_key}
x509_host_cert = {credentials.host_cert}
x509_cert_dir = {credentials.ca_dir}
[authgroup:users]
file = {credentials.grid_mapfile}
{token_group}
[mapping]
map_with_file = users {credentials.grid_mapfile}
{token_mapping}
[lrms]
{lrms}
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
[arex/data-staging]
logfile = {folder}/staging.log
maxtransfertries = 1
[arex/ws]
wsurl = https://localhost:{port}/arex
logfile = {folder}/ws.log
pidfile = {folder}/ws.pid
[arex/ws/jobs]
[infosys]
logfile = {folder}/infoprovider.log
loglevel = 1
[infosys/glue2]
[infosys/cluster]
advertisedvo = {vo}
{queues}
"""

_PROXY_RUNTIME = Path("/usr/share/arc/rte/ENV/PROXY")
_QUICKER = {
    # The server starts this one only every 10 s, so it must start itself again.
    Path("/usr/share/arc/scan-fork-job"): ("sleep 10", 'sleep 1; exec "$0" --config "$ARC_CONFIG" "$@"'),
    Path("/usr/share/arc/cancel-fork-job"): ("sleep 5", "sleep 1"),
}
_PARSER = Path("/usr/lib/arc/arcconfig-parser")
_CACHING_PARSER = """#!/bin/sh
case " $* " in *" --export bash "* | *" -e json "*) ;; *) exec {folder}/parser "$@" ;; esac
answer={folder}/tmp/parsed-$({{ id -u; echo "$@"; }} | cksum | tr ' ' -)
[ -e "$answer" ] || {{ {folder}/parser "$@" >"$answer.$$" && mv "$answer.$$" "$answer"; }} || exit
exec cat "$answer"
"""
VO = "lab"
"""The one VO that it publishes."""


class ArcCe(Daemon):
    """Runs jobs with fork, in `pool` or in `slurm`. RSA-signed tokens of `issuer` are mapped to Alice's account.

    `runtimes` has the script of each runtime environment, by name. An empty one is a label. ENV/PROXY is ARC's own.
    With `quick`, it looks for fork jobs that have ended every second, where its own script has a fixed 10 s. Its
    scripts also reuse what they have read from arc.conf, which otherwise takes most of the CPU time of each job.
    """

    stop_signal = signal.SIGKILL  # unshare passes no other signal on

    def __init__(
        self, credentials, pool=None, *, slurm=None, issuer=None, queues=("fork",), runtimes=None, quick=False
    ):
        need_root("ARC-CE")
        need_programs("/usr/share/arc/arc-arex-start")
        need(only_loopback(), "ARC-CE listens on every address, so it runs only under tests/lab/isolate")
        self.credentials = credentials
        self.pool = pool
        self.slurm = slurm
        self.issuer = issuer
        self.queues = queues
        self.runtimes = runtimes or {}
        self.quick = quick
        self.https_port = free_port()

    @property
    def url(self):
        return f"https://localhost:{self.https_port}"

    def configure(self):
        for name in ["control", "session", "tmp"]:
            (self.folder / name).mkdir()
        (self.folder / "tmp").chmod(0o1777)
        # Without this file its start script leaves `openssl dhparam 4096` using a whole core for many minutes.
        group = ["-algorithm", "DH", "-pkeyopt", "group:ffdhe4096"]
        openssl("genpkey", "-genparam", *group, "-out", self.folder / "control/dhparam.pem")
        (self.folder / "arc.conf").write_text(self._settings())
        for name, script in ({"ENV/PROXY": _PROXY_RUNTIME.read_text()} | self.runtimes).items():
            enabled = self.folder / "control/rte/enabled" / name
            enabled.parent.mkdir(parents=True, exist_ok=True)
            enabled.write_text(script)
        if self.quick:
            for script, (slow, quick) in _QUICKER.items():
                Path(shutil.copy(script, self.folder)).write_text(script.read_text().replace(slow, quick))
            shutil.copy(_PARSER, self.folder / "parser")
            Path(shutil.copy(_PARSER, self.folder)).write_text(_CACHING_PARSER.format(folder=self.folder))

    def _settings(self):
        lrms = "lrms = fork"
        if self.pool:
            lrms = f"lrms = condor\ncondor_config = {self.pool.config}\ncondor_bin_path = {self.pool.release}/bin"
        if self.slurm:
            lrms = (
                f"lrms = slurm\nslurm_bin_path = {self._slurm_commands()}\nslurm_use_sacct = no\nslurm_wakeupperiod = 1"
            )
        token_group = token_mapping = ""
        if self.issuer:
            token_group = f"[authtokens]\n[authgroup:pilots]\nauthtokens = * {self.issuer.url} * * *"
            token_mapping = f"map_to_user = pilots {self.credentials.alice.account}"
        return _CONFIGURATION.format(
            credentials=self.credentials,
            folder=self.folder,
            port=self.https_port,
            lrms=lrms,
            token_group=token_group,
            token_mapping=token_mapping,
            vo=VO,
            queues="\n".join(f"[queue:{name}]" for name in self.queues),
        )

    def _slurm_commands(self):
        """It clears the environment of Slurm's commands, so each gets a script that names the lab's cluster."""
        (folder := self.folder / "bin").mkdir()
        for name in ("sbatch", "squeue", "scontrol", "scancel", "sinfo", "sacct"):
            (folder / name).write_text(f'#!/bin/sh\nSLURM_CONF={self.slurm.config} exec /usr/bin/{name} "$@"\n')
            (folder / name).chmod(0o755)
        return folder

    def command(self):
        # It looks for a token issuer's CA only in the usual folder.
        steps = [f"mount --bind {self.credentials.ca_dir} /etc/grid-security/certificates"]
        if self.quick:
            steps += [f"mount --bind {self.folder / path.name} {path}" for path in (*_QUICKER, _PARSER)]
        # Its daemons and jobs detach, but none outlives the PID namespace. The shell stays to reap them.
        steps += ["/usr/share/arc/arc-arex-start", "/usr/share/arc/arc-arex-ws-start", "{ sleep infinity & wait; }"]
        namespaces = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]
        return [*namespaces, "env", f"ARC_CONFIG={self.folder}/arc.conf", "bash", "-c", " && ".join(steps)]

    def is_ready(self):
        # Its start scripts run Python dozens of times, which on a busy machine takes longer than other servers get.
        wait_until(lambda: self.process.poll() is not None or self._answers(), "ARC-CE to start", 180)
        return True

    def _answers(self):
        with suppress(OSError, HTTPException), Rest(self, self.credentials.alice) as rest:
            return rest.get(f"{ARC}/jobs").status == 200
        return False

    def refresh(self):
        """Update what it reports of its jobs and queues. By itself it does that only once a minute."""
        # It would keep a report that is newer than the job's last change, although that may show an earlier state.
        for report in self.folder.glob("control/job.*.xml"):
            report.unlink(missing_ok=True)
        (shell,) = self.children()
        inside = ["nsenter", "--target", str(shell.pid), "--mount", "--pid"]
        provider = ["/usr/share/arc/CEinfo.pl", "--splitjobs", "--config", self.folder / "arc.conf"]
        new = self.folder / "control/info.new"
        new.write_bytes(succeeded(subprocess.run([*inside, *provider], capture_output=True)).stdout)
        new.rename(self.folder / "control/info.xml")

    def finished(self):
        """How many jobs have ended well. Over REST it would tell of them up to a minute late."""
        control = self.folder / "control"
        if failed := list(control.glob("job.*.failed")):
            raise RuntimeError(f"a job of ARC-CE's failed: {failed[0].read_text()}")
        return len(list(control.glob("finished/job.*.status")))


class StorageForArc(FileServer):
    """A file server with the further parts of HTTP/1.1 that ARC-CE's transfers need."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _StorageHandler


class _StorageHandler(Handler):
    protocol_version = "HTTP/1.1"  # for Expect: 100-continue

    def parse_request(self):
        parsed = super().parse_request()
        self.path = urlsplit(self.path).path
        return parsed

    def handle_expect_100(self):
        """Redirect, as dCache does. ARC-CE then sends the file unasked; a 100 it sometimes takes for a failure."""
        self.answer(307, headers={"Location": self.server.url + urlsplit(self.path).path, "Content-Length": 0})
        return False

    def do_HEAD(self):
        if self.path in self.server.files:
            self.answer(200, headers={"Content-Length": len(self.server.files[self.path])})
        else:
            self.answer(404)
