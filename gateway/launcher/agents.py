"""The launcher's end of the template that forks the agents (`gateway/agent/__main__.py`)."""

import os
import socket
import subprocess
from contextlib import suppress

import msgspec

from gateway.config import Config
from gateway.model.encoding import encode
from gateway.security import accounts
from gateway.security.accounts import Account

MAX_ORDER_BYTES = 1 << 17

_ANSWER_SECONDS = 15
_END_SECONDS = 3
_PYTHON_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH")  # for agents, not for jobs


class AgentOrder(msgspec.Struct, frozen=True, tag=True):
    """Asks for an agent. The sockets for its messages and its log are attached."""

    account: Account
    changes_user: bool
    environment: dict[str, str]


class KillOrder(msgspec.Struct, frozen=True, tag=True):
    """Ends an account's agent. It has no answer."""

    account: str


class AgentTemplate:
    def __init__(self, config: Config) -> None:
        """Start the template's process."""
        self._config = config
        self._start()

    def start_agent(self, account: Account, config: Config) -> list[socket.socket]:
        """Start the account's agent in place of any earlier one. Return the sockets for its messages and its log."""
        self._config = config
        environment = {"HOME": account.home, "LOGNAME": account.name, **_environment()}
        for backend in config.backends().values():
            environment |= backend.environment()
        if self._process.poll() is not None:
            self._replace()
        order = encode(AgentOrder(account, bool(config.gateway.user), environment))
        (server_end, agent_end), (log_reader, log_writer) = socket.socketpair(), socket.socketpair()
        with agent_end, log_writer:
            try:
                socket.send_fds(self._socket, [order], [agent_end.fileno(), log_writer.fileno()])
                self._socket.recv(1)
            except OSError:
                self._replace()  # The server sees the sockets close, and asks again.
        return [server_end, log_reader]

    def end_agent(self, account: str) -> None:
        with suppress(OSError):  # A template that has ended has taken its agents with it.
            self._socket.send(encode(KillOrder(account)))

    def stop(self) -> None:
        """End the template and all agents."""
        self._socket.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_END_SECONDS)
        self._process.kill()
        self._process.wait()

    def _replace(self) -> None:
        self._process.kill()
        self.stop()
        self._start()

    def _start(self) -> None:
        modules = dict.fromkeys(name for backend in self._config.backends().values() for name in backend.agent_modules)
        # The template must not depend on HTCondor's configuration. Each agent reads that for itself.
        environment = _environment() | {"CONDOR_CONFIG": os.devnull}
        environment |= {name: os.environ[name] for name in ["GRIDGATE_JOBS_CGROUP"] if name in os.environ}
        self._socket, template_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.settimeout(_ANSWER_SECONDS)
        with template_end:
            command = accounts.python_command(self._config, "-m", "gateway.agent", *modules)
            self._process = subprocess.Popen(
                command, stdin=template_end.fileno(), env=environment, cwd="/", start_new_session=True
            )


def _environment() -> dict[str, str]:
    return {"PATH": os.defpath} | {name: os.environ[name] for name in _PYTHON_VARIABLES if name in os.environ}
