"""The only process that stays root. It reads nothing from the network.

It starts the server, and starts it again if it dies. At the server's request it does the few things that need root or
must outlive the server: it holds the listening sockets, reads the settings and the host's key, and starts the accounts'
agents.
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

from gateway.config import Config, ConfigError, load
from gateway.model.encoding import decode, encode
from gateway.security import accounts
from gateway.security.accounts import Account
from jobmanagers.faults import JobError, describe_error

FIXED_SETTINGS = ("user", "state_dir", "listen", "gram_port", "https_port")  # of [gateway], until the launcher ends
_LOCK_SECONDS = 4
_PYTHON_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH")  # for agents, not for jobs


class LauncherRequest(msgspec.Struct, frozen=True):
    """A request from the server."""

    action: Literal["listen", "close", "host_credential", "agent", "read_settings", "keep_settings"]
    port: int = 0  # to listen, 0 asks for any free contact port
    account: str = ""


class LauncherAnswer(msgspec.Struct, frozen=True):
    """The answer to a request: one line, with any file descriptors attached."""

    error: str = ""
    settings: Config | None = None


class LauncherProcess:
    """Runs the server and the agents, and answers the server's requests."""

    def __init__(self, settings_file: Path) -> None:
        self._settings_file = settings_file.absolute()
        self._config = self._last_read = load(settings_file)
        self._port_list = self._config.gateway.state_dir / "contact-ports"
        self._sockets: dict[int, socket.socket] = {}
        self._agents: defaultdict[str, list[subprocess.Popen[bytes]]] = defaultdict(list)
        self._server: subprocess.Popen[bytes] | None = None
        self._stopping = self._has_served = False

    def run(self) -> int:
        """Run until a signal stops the gateway, and return the exit code. Raises `ConfigError` if it cannot start."""
        user = accounts.server_account(self._config)
        os.umask(0o022)
        try:
            lock = self._lock_state()
            self._make_folder(self._config.gateway.own_dir, user)
            self._make_apel_folder(self._config)
            # A client that finds a job's contact closed assumes that the job is done, so those ports open first.
            saved_ports = self._port_list.read_text().split() if self._port_list.exists() else []
            for port in saved_ports:
                with suppress(OSError, ValueError):
                    self._listen(int(port))
            self._listen(self._config.gateway.gram_port)
            self._listen(self._config.gateway.https_port)
        except OSError as error:
            raise ConfigError(describe_error(error)) from error
        signal.signal(signal.SIGTERM, self._stop)
        signal.signal(signal.SIGINT, self._stop)
        signal.signal(signal.SIGHUP, self._pass_on)
        signal.signal(signal.SIGCHLD, self._reap_agents)
        while not self._stopping:
            started = time.monotonic()
            # If the server fails before it has ever served, it has logged why, and a restart would fail too.
            if self._run_server(user, lock) > 0 and not self._has_served:
                return 1
            if not self._stopping:
                time.sleep(max(0, started + 1 - time.monotonic()))
        for agents in self._agents.values():
            _kill_agents(agents)
        return 0

    def _lock_state(self) -> int:
        """Lock the state directory against other gateways, and return the lock's descriptor."""
        state = self._config.gateway.state_dir
        state.mkdir(parents=True, exist_ok=True)
        lock = os.open(state / "lock", os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        # The server of a launcher that was killed takes a moment to notice.
        for _ in range(_LOCK_SECONDS * 10):
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.1)
        else:
            raise ConfigError(f"another gateway is using {state}")
        # Root must own these folders: another owner could swap the folders in them, which root then chowns.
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

    def _make_apel_folder(self, config: Config) -> None:
        """Make SSM's queue for the server if it is missing. One that exists is the admin's, and is left as it is."""
        folder = config.accounting.apel_dir
        if folder and not os.path.lexists(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            self._make_folder(folder, accounts.server_account(config))

    def _run_server(self, user: Account, lock: int) -> int:
        """Start the server, answer its requests until it ends, and return its exit code."""
        launcher_end, server_end = socket.socketpair()
        # The server inherits the block, and lifts it when it can reload. A SIGHUP waits until then.
        with server_end, _blocked(signal.SIGHUP):
            self._server = self._start("gateway.server", user, server_end, dict(os.environ), pass_fds=[lock])
        if self._stopping:
            self._server.terminate()
        with launcher_end, suppress(ConnectionError), launcher_end.makefile("rb") as requests:
            launcher_end.sendall(encode(self._config) + b"\n")
            for line in requests:
                self._answer(decode(line, LauncherRequest), launcher_end)
        return self._server.wait()

    def _answer(self, request: LauncherRequest, channel: socket.socket) -> None:
        try:
            opened = self._handle_request(request)
            answer = LauncherAnswer(settings=self._last_read if request.action == "read_settings" else None)
        except (OSError, JobError, ConfigError) as error:
            answer, opened = LauncherAnswer(describe_error(error)), []
        line = encode(answer) + b"\n"
        sent = socket.send_fds(channel, [line], [file.fileno() for file in opened])
        channel.sendall(line[sent:])  # A signal can cut a long line short.
        for file in opened:
            file.close()

    def _handle_request(self, request: LauncherRequest) -> Sequence[socket.socket | IO[bytes]]:
        """Carry out a request, and return the sockets or files to pass to the server."""
        match request.action:
            case "listen":
                if request.port == self._config.gateway.gram_port:
                    self._has_served = True
                listener = self._listen(request.port)
                self._save_ports()
                return [listener.dup()]
            case "close":
                self._sockets.pop(request.port).close()
                self._save_ports()
                return []
            case "host_credential":
                return [self._config.security.host_cert.open("rb"), self._config.security.host_key.open("rb")]
            case "agent":
                return self._start_agent(accounts.job_account(request.account, self._config))
            case "read_settings":
                self._last_read = self._config  # so that nothing older is kept if the file is bad
                self._last_read = load(self._settings_file)
                return []
            case "keep_settings":
                for key in FIXED_SETTINGS:
                    if getattr(self._last_read.gateway, key) != getattr(self._config.gateway, key):
                        raise ConfigError(f"a change of gateway.{key} needs a restart")
                self._make_apel_folder(self._last_read)
                self._config = self._last_read
                return []

    def _listen(self, port: int) -> socket.socket:
        """Return the listening socket for a port, and open it if necessary. Port 0 means any free contact port."""
        settings = self._config.gateway
        if port in self._sockets:
            return self._sockets[port]
        if 0 < port < 1024 and port not in (settings.gram_port, settings.https_port, *settings.contact_ports):
            raise PermissionError(f"port {port} is not one of the gateway's")
        lowest, highest = settings.contact_ports
        candidates = [port] if port else random.sample(range(lowest, highest + 1), highest - lowest + 1)
        dualstack = settings.listen == "::"
        for candidate in candidates:
            try:
                address = settings.listen, candidate
                listener = socket.create_server(address, family=settings.family, backlog=1024, dualstack_ipv6=dualstack)
            except OSError:
                if port:
                    raise
            else:
                return self._sockets.setdefault(candidate, listener)
        raise OSError(f"every port of gateway.contact_ports, {lowest} to {highest}, is in use")

    def _save_ports(self) -> None:
        """Save the contact ports, so that the next launcher can open them early.

        A failure does no harm: the server has the ports in its store, and asks for each.
        """
        front_end_ports = self._config.gateway.gram_port, self._config.gateway.https_port
        with suppress(OSError):
            self._port_list.write_text("".join(f"{port}\n" for port in self._sockets if port not in front_end_ports))

    def _start_agent(self, account: Account) -> list[socket.socket]:
        """Start the account's agent in place of any earlier one. Return the sockets for its messages and its log."""
        _kill_agents(self._agents[account.name])
        self._make_folder(accounts.records_dir(account.name, self._config), account)
        environment = {"HOME": account.home, "LOGNAME": account.name, "PATH": os.defpath}
        environment |= {name: os.environ[name] for name in _PYTHON_VARIABLES if name in os.environ}
        for backend in self._config.backends().values():
            environment |= backend.environment()
        # A user can take over their agent, so the agent gets no descriptor of the gateway's log.
        (server_end, agent_end), (log_reader, log_writer) = socket.socketpair(), socket.socketpair()
        with agent_end, log_writer:
            options = {"stdout": log_writer, "stderr": log_writer}
            self._agents[account.name].append(self._start("gateway.agent", account, agent_end, environment, **options))
        return [server_end, log_reader]

    def _start(
        self, module: str, account: Account, channel: socket.socket, environment: dict[str, str], **options: Any
    ) -> subprocess.Popen[bytes]:
        """Run a Python module as the account, in a new session, with `channel` as its standard input."""
        options |= accounts.process_options(account, self._config)
        command = accounts.python_command(self._config, "-m", module)
        try:
            return subprocess.Popen(
                command, stdin=channel.fileno(), env=environment, cwd="/", start_new_session=True, **options
            )
        except PermissionError:
            raise ConfigError(f"{account.name} cannot run {sys.executable}: install where all can read it") from None

    def _reap_agents(self, *_: object) -> None:
        """Handle SIGCHLD: for each agent that has ended, kill the rest of its process group and reap it."""
        with _blocked(signal.SIGCHLD):
            for agents in list(self._agents.values()):
                for agent in list(agents):
                    if os.waitid(os.P_PID, agent.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                        _kill_agents([agent])
                        agent.wait()
                        agents.remove(agent)

    def _pass_on(self, number: int, _frame: object) -> None:
        if self._server:
            self._server.send_signal(number)

    def _stop(self, *_: object) -> None:
        self._stopping = True
        if self._server:
            self._server.terminate()


def _kill_agents(agents: list[subprocess.Popen[bytes]]) -> None:
    """Kill agents with their process groups, which hold their transfers but not their fork jobs.

    The agents must not have been reaped: until then, nothing else can have their groups' ids.
    """
    with _blocked(signal.SIGCHLD):
        for agent in agents:
            os.killpg(agent.pid, signal.SIGKILL)


@contextmanager
def _blocked(number: signal.Signals) -> Iterator[None]:
    """Block a signal, so that its handler cannot run inside the `with` block."""
    earlier_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier_mask)
