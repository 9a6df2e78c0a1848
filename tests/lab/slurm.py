"""A real Slurm cluster on loopback, with no slurmdbd and no cgroups. Its nodes differ only in what they report."""

import os
import pwd
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import psutil

from infoprovider.slurm.settings import ClusterSettings
from tests.lab.daemon import Daemon
from tests.lab.folders import shared_folder
from tests.lab.needs import need_programs, need_root
from tests.lab.network import free_port
from tests.lab.user import succeeded
from tests.lab.waiting import wait_until


@dataclass(frozen=True)
class Node:
    name: str
    cores: int
    memory: int
    features: str
    weight: int  # Slurm fills the lightest nodes first
    arch: str = "x86_64"
    gpus: int = 0


NODES = {
    node.name: node
    for node in (
        Node("a1", 8, 16384, "deb12", weight=2),
        Node("a2", 8, 16384, "deb12", weight=2),
        Node("big", 4, 262144, "el9,matlab", weight=10),
        Node("arm", 4, 8192, "el9", weight=1, arch="aarch64"),
        Node("gpu", 4, 32768, "el9", weight=20, gpus=2),
    )
}
FEATURES = {
    "deb12": {"release": "debian12"},
    "el9": {"release": "almalinux9"},
    "matlab": {"software": {"matlab": "24.1"}},
}
"""The table [slurm.features] for these nodes."""
QUICK = {"SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0"}
"""By default a job waits up to 3 s for the scheduler. This only saves time: no test needs it to pass."""


class _Program(Daemon):
    """One of the cluster's daemons."""

    def __init__(self, command, is_ready):
        self._command, self._is_ready = command, is_ready

    def configure(self):
        pass

    def command(self):
        return self._command

    def is_ready(self):
        return self._is_ready()


class Slurm:
    """`Slurm()` is the mixed cluster, and `Slurm([NODES["a1"]])` a small one. `settings` are more keys of slurm.conf.

    The default partition, main, has every node and allows a day. If a1 is there, the partition short has that node and
    a2, allows 30 minutes, is only for the group gridalice, and preempts the jobs of main. `lines` go at the file's end.
    """

    def __init__(self, nodes=None, settings=None, lines=()):
        need_root("Slurm's daemons")
        need_programs("slurmctld", "slurmd", "sbatch", "munged")
        self.nodes = list(NODES.values() if nodes is None else nodes)
        self.settings = QUICK if settings is None else settings
        self.lines = lines

    def __enter__(self):
        with ExitStack() as cleanup:
            self.folder = cleanup.enter_context(shared_folder("slurm"))
            self._configure()
            munge = [f"--{name}={self.folder}/munge.{name}" for name in ("socket", "key-file", "pid-file", "seed-file")]
            is_listening = (self.folder / "munge.socket").exists
            cleanup.enter_context(_Program(["munged", "--foreground", "--origin=127.0.0.1", *munge], is_listening))
            cleanup.callback(self._kill_leftovers)
            self.controller = cleanup.enter_context(self._daemon(["slurmctld", "-D"], self._answers))
            self.slurmds = {
                node.name: cleanup.enter_context(self._daemon(["slurmd", "-D", "-N", node.name], arch=node.arch))
                for node in self.nodes
            }
            wait_until(lambda: self.run("scontrol", "show", "nodes").count(" Arch=") == len(self.nodes), "the nodes")
            cleanup.callback(self._signal_daemons)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    @property
    def config(self):
        return self.folder / "slurm.conf"

    @property
    def cluster_settings(self):
        return ClusterSettings(self.config)

    def gateway_settings(self, **keys):
        """The settings of a `Gateway` that has this cluster."""
        return {"slurm": {"config": self.config, **keys}}

    def run(self, *command, account=None, check=True, **options):
        """Run one of Slurm's commands, as root or as an account, and return its output."""
        if account:
            options |= {"user": account, "group": pwd.getpwnam(account).pw_gid, "extra_groups": []}
        environment = {"PATH": os.defpath, "SLURM_CONF": str(self.config)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, cwd="/", timeout=90, **options)
        return succeeded(done).stdout if check else done.stdout

    def jobs(self, *columns):
        """These columns of squeue's --Format, for every job that Slurm remembers."""
        layout = ",".join(f"{column}:|" for column in columns)
        return [line.split("|")[:-1] for line in self.run("squeue", "-har", "-tall", "-O", layout).splitlines()]

    @contextmanager
    def hung(self):
        """Freeze the controller: connections to it open, but get no answer."""
        self.controller.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.controller.process.send_signal(signal.SIGCONT)

    def _answers(self):
        return " is UP" in self.run("scontrol", "ping", check=False)

    def _daemon(self, command, is_ready=lambda: True, arch=""):
        return _Program(["env", f"SLURM_CONF={self.config}", f"SLURM_ARCH={arch}", *command], is_ready)

    def _signal_daemons(self):
        """Each takes a second to stop, so they do that together."""
        for daemon in (*self.slurmds.values(), self.controller):
            daemon.process.terminate()

    def _kill_leftovers(self):
        """End this cluster's jobs and their slurmstepds, which outlive the daemons."""
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_job = process.name() != "sbatch" and "SLURM_JOB_ID" in process.environ()
                if is_job and process.environ().get("SLURM_CONF") == str(self.config):
                    for each in (process, *(parent for parent in process.parents() if parent.name() == "slurmstepd")):
                        each.kill()

    def _configure(self):
        folder = self.folder
        for name in ("state", "spool"):
            (folder / name).mkdir()
        (folder / "munge.key-file").touch(0o600)
        (folder / "munge.key-file").write_bytes(os.urandom(128))
        (folder / "plugstack.conf").touch()
        # slurmd would otherwise choose cgroup v2, which needs systemd.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        # A GPU must have a device file.
        for number, device in enumerate(("null", "zero")):
            (folder / f"gpu{number}").symlink_to(f"/dev/{device}")
        with_gpus = (node for node in self.nodes if node.gpus)
        gres = (f"NodeName={node.name} Name=gpu Type=a100 File={folder}/gpu[0-{node.gpus - 1}]\n" for node in with_gpus)
        (folder / "gres.conf").write_text("".join(gres))
        keys = {
            "ClusterName": "lab",
            "SlurmctldHost": f"{socket.gethostname().partition('.')[0]}(127.0.0.1)",
            "SlurmctldPort": free_port(),
            "SlurmUser": "root",
            "AuthInfo": f"socket={folder}/munge.socket",
            "StateSaveLocation": folder / "state",
            "SlurmdSpoolDir": folder / "spool/%n",
            "SlurmctldPidFile": folder / "slurmctld.pid",
            "SlurmdPidFile": folder / "slurmd.%n.pid",
            "PlugStackConfig": folder / "plugstack.conf",
            "MailProg": "/bin/true",
            "SlurmdParameters": "config_overrides",
            "ProctrackType": "proctrack/linuxproc",
            "JobAcctGatherType": "jobacct_gather/linux",
            "JobAcctGatherFrequency": "task=1",
            "JobAcctGatherParams": "OverMemoryKill",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_Core_Memory",
            "DefMemPerCPU": 1024,
            "GresTypes": "gpu",
            "PreemptType": "preempt/partition_prio",
            "PreemptMode": "REQUEUE",
            "ReturnToService": 2,
            "KillWait": 5,
        }
        lines = [f"{key}={value}" for key, value in (keys | self.settings).items()]
        lines += map(_node_line, self.nodes)
        lines.append("PartitionName=main Nodes=ALL Default=YES DefaultTime=60 MaxTime=1-0 PriorityTier=1")
        if short := ",".join(node.name for node in self.nodes if node.name in ("a1", "a2")):
            lines.append(f"PartitionName=short Nodes={short} MaxTime=30 PriorityTier=2 AllowGroups=gridalice")
        self.config.write_text("\n".join([*lines, *self.lines, ""]))


def _node_line(node):
    size = f"Sockets=1 CoresPerSocket={node.cores} ThreadsPerCore=1 RealMemory={node.memory}"
    gpus = f" Gres=gpu:a100:{node.gpus}" if node.gpus else ""
    address = f"NodeAddr=127.0.0.1 Port={free_port()}"
    return f"NodeName={node.name} {address} {size} Weight={node.weight} Features={node.features}{gpus}"
