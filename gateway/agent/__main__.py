"""The template from which the agents are forked, so that an agent starts with its code loaded.

It runs as the launcher does, and takes orders only from it. It holds no settings and no key, because every user can
read the memory of their own agent. Its arguments are the further modules to load.
"""

import gc
import os
import signal
import socket
import sys
import time
import traceback
from collections import defaultdict
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

import msgspec

from gateway.agent.messages import ToAgent
from gateway.agent.process import run_agent
from gateway.launcher import systemd
from gateway.launcher.agents import MAX_ORDER_BYTES, AgentOrder, KillOrder
from gateway.launcher.signals import blocked
from gateway.model.encoding import decode
from infoprovider.support import linux

_ORDER: Any = AgentOrder | KillOrder
_NOBODY = 65534
_AGENTS_END_SECONDS = 2


class Template:
    def __init__(self) -> None:
        self._agents: defaultdict[str, set[int]] = defaultdict(set)  # each account's processes, until they are reaped

    def serve(self, launcher: socket.socket) -> None:
        """Start an agent for each order, in place of the account's earlier one. When the launcher ends, end all."""
        signal.signal(signal.SIGCHLD, self._reap)
        with suppress(ConnectionError):
            while True:
                message, descriptors, _, _ = socket.recv_fds(launcher, MAX_ORDER_BYTES, 2)
                if not message:
                    break
                order: AgentOrder | KillOrder = decode(message, _ORDER)
                if isinstance(order, KillOrder):
                    with blocked(signal.SIGCHLD):
                        self._kill(order.account)
                else:
                    self._start(order, *descriptors)
                    launcher.send(b"!")
        with blocked(signal.SIGCHLD):
            for account in self._agents:
                self._kill(account)
        # One that is stuck on a file server is left behind.
        deadline = time.monotonic() + _AGENTS_END_SECONDS
        while self._agents and time.monotonic() < deadline:
            time.sleep(0.01)

    def _start(self, order: AgentOrder, channel: int, log: int) -> None:
        template = os.getpid()
        # If there is no room for a process, the server sees the sockets close, and tries again.
        with blocked(signal.SIGCHLD), suppress(OSError):
            self._kill(order.account.name)
            if not (pid := os.fork()):
                _become_agent(order, template, channel, log)
            self._agents[order.account.name].add(pid)
        os.close(channel)
        os.close(log)

    def _kill(self, account: str) -> None:
        for pid in self._agents.get(account, ()):
            _kill_with_group(pid)

    def _reap(self, *_: object) -> None:
        with blocked(signal.SIGCHLD), suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                _kill_with_group(ended.si_pid)
                os.waitpid(ended.si_pid, 0)
                for account, pids in list(self._agents.items()):
                    pids.discard(ended.si_pid)
                    if not pids:
                        del self._agents[account]


def _kill_with_group(pid: int) -> None:
    """Kill an agent and its transfers, but not its fork jobs. Until it is reaped, nothing else can have its id."""
    os.kill(pid, signal.SIGKILL)
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


def _become_agent(order: AgentOrder, template: int, channel: int, log: int) -> NoReturn:
    account = order.account
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        os.setsid()
        systemd.move_to_jobs_cgroup(os.getpid(), account.name)
        # A user can take over their agent, so it keeps no descriptor of the launcher's, or of the gateway's log.
        for descriptor, number in ((channel, 0), (log, 1), (log, 2)):
            os.dup2(descriptor, number)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        if order.changes_user:
            os.setgroups(list(account.groups))
            os.setgid(account.gid)
            os.setuid(account.uid)
        linux.own_proc_files()
        linux.die_with_parent(template)
        os.environ.clear()
        os.environ.update(order.environment)
        if os.access(sys.executable, os.X_OK) and os.access(__file__, os.R_OK):
            run_agent()
        else:
            print(f"{account.name} cannot run {sys.executable}: install where all can read it", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def _load(modules: list[str]) -> None:
    """Import the back ends' modules, but not as root: HTCondor's library remembers for good whether it was root."""
    is_root = os.getuid() == 0
    if is_root:
        os.setresuid(_NOBODY, _NOBODY, 0)
    for module in modules:
        with suppress(ImportError, OSError):  # An agent that needs it will say so.
            import_module(module)
    if is_root:
        os.setresuid(0, 0, 0)


if __name__ == "__main__":
    _load(sys.argv[1:])
    msgspec.msgpack.Decoder(ToAgent, dec_hook=lambda *_: None)  # The classes keep what it learns of them.
    gc.freeze()  # or each agent's first collection would copy every page
    Template().serve(socket.socket(fileno=0))
