"""A whole gateway in the test's own process: the real server and the real agent, with a stand-in for the launcher."""

import socket
import sqlite3
from contextlib import ExitStack, closing

import tomli_w
from click.testing import CliRunner
from twisted.internet import reactor

from gateway.agent.agent import Agent
from gateway.agent.channel import Channel
from gateway.agent.messages import ToAgent
from gateway.cli import main
from gateway.config import ConfigError, load
from gateway.launcher.link import adopt
from gateway.security.accounts import own_account, records_dir
from gateway.server.backup import store_path
from gateway.server.services import Server
from jobmanagers.faults import Cause, JobError
from tests.lab.folders import shared_folder
from tests.lab.network import free_port
from tests.lab.reactor_thread import in_reactor


class LocalLauncher:
    """Meets the `Launcher` protocol. Like the real one, it keeps its sockets open while the server restarts."""

    def __init__(self, settings_file):
        self._settings_file = settings_file
        self.config = self._last_read = load(settings_file)
        self._sockets = {}
        self._agent_channels = []

    async def listen(self, port, factory):
        listener = self._sockets.get(port) or socket.create_server(("127.0.0.1", port))
        listener.setblocking(False)
        self._sockets[listener.getsockname()[1]] = listener
        return reactor.adoptStreamPort(listener.fileno(), listener.family, factory)

    async def close(self, port):
        listener = self._sockets.pop(port.getHost().port)
        await port.stopListening()
        listener.close()

    async def host_credential(self):
        return self.config.security.host_cert.read_bytes()

    async def start_agent(self, account, channel, log):
        self.end_agents()
        records_dir(account, self.config).mkdir(parents=True, exist_ok=True)
        agent_channel = Channel(ToAgent, lambda message: agent.receive(message), lambda: agent.stopService())
        agent = Agent(reactor, agent_channel.send)
        agent.startService()
        for end, protocol in zip(socket.socketpair(), [agent_channel, channel], strict=True):
            adopt(reactor, end.detach(), protocol)
        self._agent_channels.append(agent_channel)

    async def end_agent(self, account):
        """An agent in this process cannot hang, and ends when its channel closes."""

    async def read_settings(self):
        try:
            self._last_read = load(self._settings_file)
        except ConfigError as error:
            raise JobError(Cause.UNAVAILABLE, str(error)) from None
        return self._last_read

    async def keep_settings(self):
        self.config = self._last_read

    def end_agents(self):
        while self._agent_channels:
            self._agent_channels.pop().transport.abortConnection()

    def close_sockets(self):
        for listener in self._sockets.values():
            listener.close()


class LocalGateway:
    """A personal gateway with only fork. It needs the fixture `reactor_use`. `GramWire` and `Rest` can call it."""

    def __init__(self, credentials):
        self.credentials = credentials
        self.gram_port, self.https_port = free_port(), free_port()
        self._server = None

    def __enter__(self):
        with ExitStack() as cleanup:
            self.config = self._configure(cleanup.enter_context(shared_folder("local")))
            self.launcher = LocalLauncher(self.config_file)
            cleanup.callback(self.launcher.close_sockets)
            cleanup.callback(self.stop)
            self.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def start(self):
        self._server = in_reactor(Server, reactor, self.launcher.config, self.launcher)
        in_reactor(self._server.startService)

    def stop(self):
        server, self._server = self._server, None
        if server is not None:
            in_reactor(server.stopService)

    @property
    def health(self):
        return self._server.health

    @property
    def database(self):
        return self._server.database

    def admin(self, *arguments):
        """Run `gridgate admin`, and return click's result."""
        command = ["admin", *map(str, arguments), "--config", str(self.config_file)]
        return CliRunner().invoke(main, command, catch_exceptions=False)

    def query(self, sql):
        """The rows that a query finds in the job store."""
        with closing(sqlite3.connect(store_path(self.config))) as store:
            return store.execute(sql).fetchall()

    def owners(self, account):
        """The identities that keep the account from being leased to another."""
        return in_reactor(self._server.account_use.owners, account)

    def _configure(self, folder):
        people = self.credentials.ada, self.credentials.ben
        (folder / "grid-mapfile").write_text("".join(f'"{user.subject}" {own_account().name}\n' for user in people))
        tables = {
            "gateway": {
                "hostname": "localhost",
                "listen": "127.0.0.1",
                "gram_port": self.gram_port,
                "https_port": self.https_port,
            },
            "security": {
                "host_cert": str(self.credentials.host_pem),
                "host_key": str(self.credentials.host_pem),
                "ca_dir": str(self.credentials.ca_dir),
                "grid_mapfile": "grid-mapfile",
            },
            "condor": {"enabled": False},
        }
        self.config_file = folder / "gridgate.toml"
        self.config_file.write_text(tomli_w.dumps(tables))
        config = load(self.config_file)
        config.gateway.own_dir.mkdir(parents=True)
        return config
