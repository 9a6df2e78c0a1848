"""A restart refuses no connection, and the gateway tells systemd what its unit expects."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest

from tests.lab import Gateway, GramClient, shell, wait_until
from tests.lab.gram_wire import GramWire, State
from tests.lab.network import free_port
from tests.lab.rest import Rest
from tests.lab.systemd import SystemdGateway


def waiting_callers(port):
    """Count the connections to a port that no process has accepted yet."""
    established = (each for each in psutil.net_connections("tcp") if each.status == psutil.CONN_ESTABLISHED)
    return sum(each.laddr.port == port and each.pid is None for each in established)


def test_callers_wait_while_systemd_restarts_the_gateway(start, credentials, alice, gate):
    gateway = start(SystemdGateway(credentials))
    client, wire = GramClient(alice, gateway), GramWire(alice, gateway)
    job = client.submit(shell(gate.wait))
    ports = {gateway.gram_port, gateway.https_port, urlsplit(job).port}

    for end in (gateway.stop, gateway.kill):
        end()
        with ThreadPoolExecutor() as callers, Rest(gateway) as rest:
            status, ping = callers.submit(client.status, job), callers.submit(wire.ping)
            health = callers.submit(rest.get, "/health")
            wait_until(lambda: all(map(waiting_callers, ports)), "a caller on each port")
            gateway.start()
            assert (status.result(), ping.result().http_status, health.result().status) == ("ACTIVE", 200, 200)
        assert set(map(int, gateway.stored)) == ports


def test_stored_sockets_that_new_settings_do_not_want_are_dropped(start, credentials):
    gateway = start(SystemdGateway(credentials))
    old_port, gateway.https_port = gateway.https_port, free_port()
    gateway.settings = {"gateway": {"listen": "127.0.0.2"}}
    gateway.configure()

    gateway.restart()

    assert set(map(int, gateway.stored)) == {gateway.gram_port, gateway.https_port}
    socket.create_connection(("127.0.0.2", gateway.gram_port)).close()
    for address in [("127.0.0.1", gateway.gram_port), ("127.0.0.1", old_port), ("127.0.0.2", old_port)]:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)


def test_an_agent_is_put_in_its_accounts_cgroup(start, credentials, alice, workdir):
    gateway = start(SystemdGateway(credentials, {"GRIDGATE_JOBS_CGROUP": str(workdir)}))
    GramWire(alice, gateway).submit("&(executable=/bin/true)")

    (agent,) = gateway.processes("gateway.agent")
    assert (workdir / f"account-{agent.username()}/cgroup.procs").read_text() == str(agent.pid)


def test_a_hung_server_feeds_no_watchdog_and_is_replaced(start, credentials, alice):
    gateway = start(SystemdGateway(credentials, {"WATCHDOG_USEC": "8000000"}))
    wait_until(lambda: gateway.messages.count("WATCHDOG=1") > 1, "the watchdog to be fed")
    (server,) = gateway.processes("gateway.server")

    server.suspend()
    gateway.messages.clear()

    wait_until(lambda: not server.is_running(), "the server to be killed")
    assert gateway.messages.count("WATCHDOG=1") <= 2  # one that was on its way, and the next server's first
    assert GramWire(alice, gateway).ping().http_status == 200
    (line,) = [line for line in gateway.log().splitlines() if "silent for 4 s" in line]
    assert line.startswith('<3>{"time"')
    gateway.stop()
    wait_until(lambda: "STOPPING=1" in gateway.messages, "the notice of the stop")


def test_sigusr2_restarts_the_gateway_with_its_ports_open_unless_the_settings_are_bad(start, credentials, alice, gate):
    gateway = start(Gateway(credentials))
    wire = GramWire(alice, gateway)
    job = wire.submit(shell(gate.wait))
    wire.await_state(job, State.ACTIVE)
    gateway.config.write_text("[gatway]")
    gateway.process.send_signal(signal.SIGUSR2)
    wait_until(lambda: "did you mean gateway?" in gateway.log(), "the refusal")
    gateway.https_port = free_port()
    gateway.configure()

    gateway.process.send_signal(signal.SIGUSR2)

    while len(gateway.events("gateway.started")) < 2:
        assert wire.query(job, "status")["status"] == State.ACTIVE
        assert wire.ping().http_status == 200
    assert start(Rest(gateway)).get("/health").status == 200
    assert gateway.process.poll() is None
