"""The server that gridgate replaces: Debian's GRAM5 gatekeeper with its fork and condor job managers."""

import signal
from pathlib import Path

from tests.lab.gatekeeper import Gatekeeper
from tests.lab.machines import MACHINES
from tests.lab.needs import need, need_programs, need_root
from tests.lab.network import only_loopback
from tests.lab.pool import OLD, Pool


def pool_for_gram5(settings=None):
    """A pool in which GRAM5 sees its jobs end. It does not with HTCondor 25, or on a machine in another domain."""
    machines = [MACHINES["linux-a"], MACHINES["linux-big"]]
    # With Debian 13's OpenSSL, 23.9 cannot delegate a job's proxy to a machine. It can copy it.
    return Pool(machines, settings={"DELEGATE_JOB_GSI_CREDENTIALS": "false"} | (settings or {}), release=OLD)


class Gram5(Gatekeeper):
    """Fork jobs are followed by the scheduler event generator, which is GRAM5's fastest set-up."""

    stop_signal = signal.SIGKILL  # unshare passes no other signal on

    def __init__(self, credentials, pool=None):
        need_root("GRAM5")
        need_programs("globus-gatekeeper", "globus-scheduler-event-generator")
        need(only_loopback(), "GRAM5 listens on every address, so it runs only under tests/run or tests/lab/isolate")
        super().__init__(credentials, pool)

    def configure(self):
        (self.folder / "services").mkdir()
        for name in ["state", "log"]:
            (self.folder / name).mkdir()
            (self.folder / name).chmod(0o1777)
        (self.folder / "job-manager.conf").write_text(
            f"-state-file-dir {self.folder}/state\n"
            f"-x509-cert-dir {self.credentials.ca_dir}\n"
            f"-log-pattern {self.folder}/log/$(LOGNAME).log\n"
        )
        self._add_service("jobmanager", "-type fork -seg-module fork")
        self._add_service("jobmanager-fork", "-type fork -seg-module fork")
        condor = {}
        if self.pool:
            self._add_service("jobmanager-condor", "-type condor")
            condor = {tool: self.pool.release / "bin" / tool for tool in ["condor_submit", "condor_rm"]}
            condor["condor_config"] = self.pool.config
        (self.folder / "globus-condor.conf").write_text("".join(f'{key}="{path}"\n' for key, path in condor.items()))

    def _add_service(self, name, options):
        (self.folder / "services" / name).write_text(
            "stderr_log,local_cred - /usr/sbin/globus-job-manager globus-job-manager"
            f" -conf {self.folder}/job-manager.conf {options}\n"
        )

    def command(self):
        # Job managers detach from the gatekeeper, but none outlives its PID namespace.
        namespaces = ["unshare", "--mount", "--pid", "--uts", "--mount-proc", "--kill-child"]
        credentials = self.credentials
        options = {
            "-port": str(self.gram_port),
            "-logfile": self.log_file,
            "-grid_services": self.folder / "services",
            "-gridmap": credentials.grid_mapfile,
            "-x509_cert_dir": credentials.ca_dir,
            "-x509_user_cert": credentials.host_cert,
            "-x509_user_key": credentials.host_key,
        }
        return [
            *namespaces,
            Path(__file__).with_name("run-gram5"),
            *(word for pair in options.items() for word in pair),
        ]
