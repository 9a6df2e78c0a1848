"""The only process that stays root. It reads nothing from the network.

It starts the server, and starts it again if it dies or hangs. At the server's request it does the few things that need
root or must outlive the server: it holds the listening sockets, reads the settings and the host's key, and starts the
accounts' agents.
"""

import os
import resource
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Literal

import msgspec

from gateway.config import Config, ConfigError, load
from gateway.launcher import folders, systemd
from gateway.launcher.agents import AgentTemplate
from gateway.launcher.log import log
from gateway.launcher.ports import Ports
from gateway.launcher.signals import blocked
from gateway.model.encoding import decode, encode
from gateway.security import accounts
from infoprovider.support.open_files import MAX_OPEN_FILES
from jobmanagers.faults import JobError, describe_error

FIXED_SETTINGS = ("user", "state_dir", "listen", "gram_port", "https_port")  # of [gateway], until the launcher ends
_ADMIN_SIGNALS = (signal.SIGHUP, signal.SIGUSR2)


class LauncherRequest(msgspec.Struct, frozen=True):
    """A request from the server."""

    action: Literal[
        "listen", "close", "host_credential", "agent", "end_agent", "read_settings", "keep_settings", "ready", "alive"
    ]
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
        self._ports = Ports(self._config.gateway)
        self._server: subprocess.Popen[bytes] | None = None
        self._stopping = self._restarting = self._has_served = False

    def run(self) -> int:
        """Run until a signal stops the gateway, and return the exit code. Raises `ConfigError` if it cannot start."""
        signal.pthread_sigmask(signal.SIG_BLOCK, _ADMIN_SIGNALS)
        self._user = accounts.server_account(self._config)
        os.umask(0o022)
        _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(max_files, MAX_OPEN_FILES), max_files))
        try:
            lock = folders.lock_state(self._config.gateway.state_dir)
            folders.prepare_state(self._user, self._config)
            folders.make_apel_dir(self._config)
            self._ports.open_all()
            self._template = AgentTemplate(self._config)
        except OSError as error:
            raise ConfigError(describe_error(error)) from error
        signal.signal(signal.SIGTERM, self._stop)
        signal.signal(signal.SIGINT, self._stop)
        signal.signal(signal.SIGHUP, self._pass_on)
        signal.signal(signal.SIGUSR2, self._restart)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _ADMIN_SIGNALS)
        while not self._stopping:
            started = time.monotonic()
            code = self._run_server(lock)
            # If the server fails before it has ever served, it has logged why, and a restart would fail too.
            if code > 0 and not self._has_served:
                return 1
            if not self._stopping:
                log("error", f"The server ended with status {code}, and is started again")
                time.sleep(max(0, started + 1 - time.monotonic()))
        self._template.stop()
        # Until the next launcher has its handlers, these signals would kill it.
        signal.pthread_sigmask(signal.SIG_BLOCK, _ADMIN_SIGNALS)
        if self._restarting:
            self._ports.hand_over()
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
        return 0

    def _run_server(self, lock: int) -> int:
        """Start the server, answer its requests until it ends, and return its exit code."""
        launcher_end, server_end = socket.socketpair()
        # The server inherits the block, and lifts it when it can reload. A SIGHUP waits until then.
        with server_end, blocked(signal.SIGHUP):
            self._server = self._start_server(server_end, lock)
        if self._stopping:
            self._server.terminate()
        with launcher_end, suppress(ConnectionError), launcher_end.makefile("rb") as requests:
            launcher_end.sendall(encode(self._config) + b"\n")
            try:
                for line in requests:
                    launcher_end.settimeout(systemd.hung_seconds())  # From now on it says often that it is alive.
                    self._answer(decode(line, LauncherRequest), launcher_end)
            except TimeoutError:
                log("error", f"The server has been silent for {systemd.hung_seconds():g} s, and is killed")
                self._server.kill()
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
                return [self._ports.listen(request.port).dup()]
            case "close":
                self._ports.close(request.port)
            case "host_credential":
                return [self._config.security.host_cert.open("rb"), self._config.security.host_key.open("rb")]
            case "agent":
                account = accounts.job_account(request.account, self._config)
                folders.make_records_dir(account, self._user, self._config)
                return self._template.start_agent(account, self._config)
            case "end_agent":
                self._template.end_agent(request.account)
            case "read_settings":
                self._last_read = self._config  # so that nothing older is kept if the file is bad
                self._last_read = load(self._settings_file)
            case "keep_settings":
                for key in FIXED_SETTINGS:
                    if getattr(self._last_read.gateway, key) != getattr(self._config.gateway, key):
                        raise ConfigError(f"a change of gateway.{key} needs a restart")
                folders.make_apel_dir(self._last_read)
                self._config = self._last_read
                self._ports.settings = self._config.gateway
            case "ready":
                self._has_served = True
                systemd.notify("READY=1")
            case "alive":
                systemd.notify("WATCHDOG=1")
        return []

    def _start_server(self, channel: socket.socket, lock: int) -> subprocess.Popen[bytes]:
        """Run the server as its account, in a new session, with `channel` as its standard input."""
        environment = {name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"}
        command = accounts.python_command(self._config, "-m", "gateway.server")
        options = accounts.process_options(self._user, self._config)
        try:
            return subprocess.Popen(
                command,
                stdin=channel.fileno(),
                env=environment,
                cwd="/",
                start_new_session=True,
                pass_fds=[lock],
                **options,
            )
        except PermissionError:
            message = f"{self._user.name} cannot run {sys.executable}: install where all can read it"
            raise ConfigError(message) from None

    def _pass_on(self, number: int, _frame: object) -> None:
        if self._server:
            self._server.send_signal(number)

    def _stop(self, *_: object) -> None:
        systemd.notify("STOPPING=1")
        self._restarting = False
        self._stop_server()

    def _restart(self, *_: object) -> None:
        """Handle SIGUSR2: stop, and then execute the installed gridgate in this process, with the sockets open."""
        if self._stopping:
            return
        try:
            accounts.server_account(load(self._settings_file))
        except ConfigError as error:
            log("error", f"The gateway does not restart, because it could not start again: {error}")
            return
        self._restarting = True
        self._stop_server()

    def _stop_server(self) -> None:
        if self._server and not self._stopping:
            self._server.terminate()
        self._stopping = True
