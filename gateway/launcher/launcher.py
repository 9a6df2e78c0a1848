"""The one process that keeps root. It reads nothing from the network.

It starts the network process, and starts it again if it dies. At that process's request it does the few things that
need root or must outlive it: it holds the listening sockets, opens the host's key, and starts accounts' agents.
"""

import fcntl
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal

import msgspec

from gateway.config import Config, ConfigError
from gateway.model.encoding import decode, encode
from gateway.security.accounts import (
    Account,
    job_account,
    network_account,
    process_options,
    python_command,
    records_dir,
)
from jobmanagers.faults import JobError, describe_error

_LOCK_SECONDS = 4
_PYTHONS_OWN = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH")  # no job inherits these


class LauncherRequest(msgspec.Struct, frozen=True):
    """The answer is a line, with descriptors. It is empty unless it says why not."""

    action: Literal["listen", "close", "host_credential", "agent"]
    port: int = 0  # to listen, 0 asks for any free contact port
    account: str = ""


class Launcher:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._port_list = config.gateway.state_dir / "contact-ports"
        self._sockets: dict[int, socket.socket] = {}
        self._agents: defaultdict[str, list[subprocess.Popen[bytes]]] = defaultdict(list)
        self._network: subprocess.Popen[bytes] | None = None
        self._stopping = self._has_served = False

    def run(self) -> int:
        user = network_account(self._config)
        os.umask(0o022)
        try:
            lock = self._lock_state()
            self._make_folder(self._config.gateway.own_dir, user)
            # A client that finds a job's contact closed takes the job for done, so those ports open first.
            for port in self._port_list.read_text().split() if self._port_list.exists() else ():
                with suppress(OSError, ValueError):
                    self._listen(int(port))
            self._listen(self._config.gateway.gram_port)
            self._listen(self._config.gateway.https_port)
        except OSError as error:
            raise ConfigError(describe_error(error)) from error
        signal.signal(signal.SIGTERM, self._stop)
        signal.signal(signal.SIGINT, self._stop)
        signal.signal(signal.SIGHUP, lambda *_: None)  # what a HUP would reload is reloaded anyway
        signal.signal(signal.SIGCHLD, self._reap_agents)
        while not self._stopping:
            started = time.monotonic()
            # One that fails before the gateway has ever served has said why, and the next would fail too.
            if self._serve_network_process(user, lock) > 0 and not self._has_served:
                return 1
            if not self._stopping:
                time.sleep(max(0, started + 1 - time.monotonic()))
        for agents in self._agents.values():
            _kill_agents(agents)
        return 0

    def _lock_state(self) -> int:
        state = self._config.gateway.state_dir
        state.mkdir(parents=True, exist_ok=True)
        lock = os.open(state / "lock", os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        # The network process of a launcher that was killed takes a moment to notice.
        for _ in range(_LOCK_SECONDS * 10):
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.1)
        else:
            raise ConfigError(f"another gateway is using {state}")
        # Whoever owned these folders could swap the ones below them, which root gives away.
        (state / "accounts").mkdir(exist_ok=True)
        if self._config.gateway.user:
            for folder in (state, state / "accounts"):
                os.chown(folder, 0, 0, follow_symlinks=folder == state)
                folder.chmod(0o755)
        return lock

    def _make_folder(self, folder: Path, owner: Account) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        if self._config.gateway.user:
            os.chown(folder, owner.uid, owner.gid, follow_symlinks=False)

    def _serve_network_process(self, user: Account, lock: int) -> int:
        ours, theirs = socket.socketpair()
        with theirs:
            self._network = self._start("gateway.server", user, theirs, dict(os.environ), pass_fds=[lock])
        if self._stopping:
            self._network.terminate()
        with ours, suppress(ConnectionError), ours.makefile("rb") as requests:
            ours.sendall(encode(self._config) + b"\n")
            for line in requests:
                try:
                    answer, opened = "", self._carry_out(decode(line, LauncherRequest))
                except (OSError, JobError, ConfigError) as error:
                    answer, opened = describe_error(error), []
                socket.send_fds(ours, [encode(answer) + b"\n"], [each.fileno() for each in opened])
                for each in opened:
                    each.close()
        return self._network.wait()

    def _carry_out(self, request: LauncherRequest) -> Sequence[socket.socket | IO[bytes]]:
        match request.action:
            case "listen":
                self._has_served |= request.port == self._config.gateway.gram_port
                listener = self._listen(request.port)
                self._list_ports()
                return [listener.dup()]
            case "close":
                self._sockets.pop(request.port).close()
                self._list_ports()
                return []
            case "host_credential":
                return [self._config.security.host_cert.open("rb"), self._config.security.host_key.open("rb")]
            case "agent":
                return self._start_agent(job_account(request.account, self._config))

    def _listen(self, port: int) -> socket.socket:
        settings = self._config.gateway
        if port in self._sockets:
            return self._sockets[port]
        if 0 < port < 1024 and port not in (settings.gram_port, settings.https_port, *settings.contact_ports):
            raise PermissionError(f"port {port} is not one of the gateway's")
        lowest, highest = settings.contact_ports
        candidates = [port] if port else random.sample(range(lowest, highest + 1), highest - lowest + 1)
        for candidate in candidates:
            try:
                address = settings.listen, candidate
                listener = socket.create_server(
                    address, family=settings.family, backlog=1024, dualstack_ipv6=address[0] == "::"
                )
            except OSError:
                if port:
                    raise
            else:
                return self._sockets.setdefault(candidate, listener)
        raise OSError(f"every port of gateway.contact_ports, {lowest} to {highest}, is in use")

    def _list_ports(self) -> None:
        """Only a head start: the network process has the ports in its store, and asks for each."""
        doors = self._config.gateway.gram_port, self._config.gateway.https_port
        with suppress(OSError):
            self._port_list.write_text("".join(f"{port}\n" for port in self._sockets if port not in doors))

    def _start_agent(self, account: Account) -> list[socket.socket]:
        _kill_agents(self._agents[account.name])
        self._make_folder(records_dir(account.name, self._config), account)
        environment = {"HOME": account.home, "LOGNAME": account.name, "PATH": os.defpath}
        environment |= {name: os.environ[name] for name in _PYTHONS_OWN if name in os.environ}
        environment |= {"CONDOR_CONFIG": str(self._config.condor.config)} if self._config.condor.config else {}
        # Its owner can take over an agent, so it gets no descriptor of the gateway's log.
        (ours, theirs), (our_log, their_log) = socket.socketpair(), socket.socketpair()
        with theirs, their_log:
            options = {"stdout": their_log, "stderr": their_log}
            self._agents[account.name].append(self._start("gateway.agent", account, theirs, environment, **options))
        return [ours, our_log]

    def _start(
        self, module: str, account: Account, channel: socket.socket, environment: dict[str, str], **options: Any
    ) -> subprocess.Popen[bytes]:
        options |= process_options(account, self._config)
        command = python_command(self._config, "-m", module)
        try:
            return subprocess.Popen(
                command, stdin=channel.fileno(), env=environment, cwd="/", start_new_session=True, **options
            )
        except PermissionError:
            raise ConfigError(f"{account.name} cannot run {sys.executable}: install where all can read it") from None

    def _reap_agents(self, *_: object) -> None:
        with _sigchld_blocked():
            for agents in list(self._agents.values()):
                for agent in list(agents):
                    if os.waitid(os.P_PID, agent.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                        _kill_agents([agent])
                        agent.wait()
                        agents.remove(agent)

    def _stop(self, *_: object) -> None:
        self._stopping = True
        if self._network:
            self._network.terminate()


def _kill_agents(agents: list[subprocess.Popen[bytes]]) -> None:
    """Kill agents with their process groups, which hold their transfers but not their fork jobs.

    The agents must not have been reaped: until then, nothing else can have their groups' ids.
    """
    with _sigchld_blocked():
        for agent in agents:
            os.killpg(agent.pid, signal.SIGKILL)


@contextmanager
def _sigchld_blocked() -> Iterator[None]:
    """Keep the signal's handler from reaping an agent meanwhile."""
    earlier_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier_mask)
