"""SIGKILL at every step of a job's life. Each job must run once, and end with its own exit code at its old contact."""

import itertools
import signal
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from threading import Event

import psutil
import pytest

from tests.lab import MACHINES, Gateway, GramClient, Pool, shell, wait_until
from tests.lab.gram_wire import GramWire, Listener, State, ThreadedServer
from tests.lab.rest import Rest

SERVICES = ("fork", "condor")


class SlowServer(ThreadedServer):
    """Keeps every transfer waiting until it is told to answer."""

    def __init__(self):
        super().__init__(_SlowHandler)
        self.may_answer = Event()
        self.asked = set()
        self.stored = {}


class _SlowHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(b"input")

    def do_PUT(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        self._answer(b"", lambda: self.server.stored.update({self.path: content}))

    def _answer(self, body, before=lambda: None):
        self.server.asked.add(self.path)
        self.server.may_answer.wait(100)
        before()
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


class Jobs:
    """Jobs that each note their start in a file, wait for a file if told to, and exit with a code of their own."""

    def __init__(self, wire, listener, folder):
        self.wire, self.listener, self.folder = wire, listener, folder
        self.rest = Rest(wire.server, wire.user)
        self.exit_codes, self.contacts, self.ids = {}, {}, {}
        self._codes = itertools.count(10)

    def submit(self, name, service, rsl="", until=None):
        """The same job goes through both front ends, unless it is in two phases, which only GRAM has."""
        if "two_phase" not in rsl:
            request = self._request(f"{name}-{service}-https", rsl, until)
            self.ids[f"{name}-{service}-https"] = self.rest.submit(f"{request}(queue={service})")
        request = self._request(f"{name}-{service}", rsl, until)
        self.contacts[f"{name}-{service}"] = self.wire.submit(request, service, callback=self.listener.url)
        return self.contacts[f"{name}-{service}"]

    def _request(self, name, rsl, until):
        code = self.exit_codes[name] = next(self._codes)
        wait = f"until [ -e {until} ] || [ ! -d $PWD ]; do sleep 0.1; done;" if until else ""
        script = f"echo ran >>{name}.runs; {wait} echo {name}; exit {code}"
        return f"{shell(script)}(directory={self.folder}){rsl.replace('NAME', name)}"

    def assert_each_ran_once(self):
        for name, contact in self.contacts.items():
            assert self.listener.await_end(contact).fields.get("exit-code") == str(self.exit_codes[name]), name
            assert self.wire.query(contact, "status")["exit-code"] == self.exit_codes[name], name
        for name, job_id in self.ids.items():
            assert self.rest.wait(job_id)["exit_code"] == self.exit_codes[name], name
        for name in self.exit_codes:
            assert (self.folder / f"{name}.runs").read_text() == "ran\n", name


@pytest.fixture(scope="module")
def own_pool():
    with Pool([replace(MACHINES["linux-a"], cores=16)]) as pool:
        yield pool


@pytest.fixture
def jobs_at(start, alice, workdir):
    return lambda gateway: Jobs(GramWire(alice, gateway), start(Listener(alice)), workdir)


def crash(gateway, victim):
    if victim == "everything":
        gateway.kill()
        return
    processes = gateway.processes(f"gateway.{victim}")
    assert processes
    for process in processes:
        process.kill()
    psutil.wait_procs(processes, timeout=10)


@pytest.mark.parametrize("victim", ["server", "agent", "everything"])
def test_a_crash_at_any_step_loses_nothing_and_repeats_nothing(start, credentials, own_pool, jobs_at, workdir, victim):
    gateway = start(Gateway(credentials, own_pool, {"fork": {"max_running": 4}}))
    jobs, files = jobs_at(gateway), start(SlowServer())
    wire = jobs.wire
    for service in SERVICES:
        jobs.submit("uncommitted", service, "(two_phase=100)")
        jobs.submit("fetching", service, f"(file_stage_in=({files.url}/NAME NAME.in))")
        jobs.submit("delivering", service, f"(stdout={files.url}/NAME)")
    wait_until(lambda: len(files.asked) == 8, "the transfers")
    for service in SERVICES:
        wire.await_state(jobs.submit("running", service, until="after"), State.ACTIVE)
        wire.await_state(jobs.submit("ending-unseen", service, until="meanwhile"), State.ACTIVE)
    wire.await_state(jobs.submit("awaiting-its-turn", "fork"), State.PENDING)
    with own_pool.hung("negotiator"):
        wire.query(jobs.submit("held", "condor", "(min_memory=2000)"), "signal 2 0")
        jobs.rest.order("hold", jobs.ids["held-condor-https"])
        wire.await_state(jobs.contacts["held-condor"], State.SUSPENDED)
        jobs.submit("queued", "condor", "(min_memory=2000)")
        wait_until(lambda: gateway.job(jobs.contacts["queued-condor"])["state"] == "queued", "the job to be queued")
        with own_pool.hung("schedd"):
            jobs.submit("being-submitted", "condor")
            crash(gateway, victim)
            (workdir / "meanwhile").touch()
    if victim == "everything":
        gateway.start()

    for service in SERVICES:
        assert wire.query(jobs.contacts[f"running-{service}"], "status")["status"] == State.ACTIVE
        assert wire.query(jobs.contacts[f"uncommitted-{service}"], "signal 5")["failure-code"] == 0
    wait_until(lambda: not wire.query(jobs.contacts["held-condor"], "signal 3 0")["failure-code"], "the release")
    jobs.rest.order("release", jobs.ids["held-condor-https"])
    files.may_answer.set()
    (workdir / "after").touch()

    jobs.assert_each_ran_once()
    assert files.stored == {f"/{name}": f"{name}\n".encode() for name in jobs.exit_codes if "delivering" in name}


def test_a_job_that_its_agent_has_not_yet_read_runs_once(start, credentials, jobs_at):
    gateway = start(Gateway(credentials))
    jobs = jobs_at(gateway)
    contact = jobs.submit("unread", "fork", "(two_phase=100)")
    (agent,) = gateway.processes("gateway.agent")
    agent.suspend()
    jobs.wire.query(contact, "signal 5")
    assert "submitting" in gateway.gridgate("admin", "jobs").stdout

    agent.kill()

    jobs.assert_each_ran_once()


def test_an_agent_that_hangs_is_replaced(start, credentials, jobs_at, workdir):
    gateway = start(Gateway(credentials, settings={"limits": {"request_seconds": 4}}))
    jobs = jobs_at(gateway)
    jobs.wire.await_state(jobs.submit("unwatched", "fork", until="go"), State.ACTIVE)
    (agent,) = gateway.processes("gateway.agent")
    agent.suspend()
    (workdir / "go").touch()

    jobs.assert_each_ran_once()
    wait_until(lambda: not agent.is_running(), "the old agent to be gone")


def test_a_job_that_ends_in_the_middle_of_a_renewal_stays_ended(start, credentials, jobs_at, workdir):
    jobs = jobs_at(start(Gateway(credentials)))
    contact = jobs.submit("renewed", "fork", until="go")

    class SlowToSign(GramWire):
        def _delegate(self, request):
            (workdir / "go").touch()
            jobs.listener.await_end(contact)
            return super()._delegate(request)

    assert SlowToSign(jobs.wire.user, jobs.wire.server).renew(contact)["status"] == State.DONE
    jobs.assert_each_ran_once()


def test_an_end_that_was_never_announced_is_announced_after_a_crash(start, credentials, alice):
    gateway, listener = start(Gateway(credentials)), Listener(alice)
    wire = GramWire(alice, gateway)
    # The listener has its port, but takes no calls yet.
    contact = wire.submit(shell("exit 3"), callback=listener.url, mask=State.DONE)
    wire.await_state(contact, State.DONE)
    gateway.kill()
    gateway.start()

    assert start(listener).await_end(contact)["exit-code"] == 3


def test_a_new_jobs_first_state_is_announced_after_a_crash(start, credentials, alice, gate):
    gateway, listener = start(Gateway(credentials)), Listener(alice)
    wire = GramWire(alice, gateway)
    contact = wire.submit(shell(gate.wait), callback=listener.url)
    wire.await_state(contact, State.ACTIVE)
    crash(gateway, "server")

    start(listener).await_state(contact, State.ACTIVE)


def test_no_client_is_told_done_while_the_network_process_restarts(start, credentials, alice, gate):
    client = GramClient(alice, start(Gateway(credentials)))
    job = client.submit(shell(gate.wait))
    for _ in range(3):
        crash(client.server, "server")
        assert client.status(job) == "ACTIVE"


def test_job_contacts_are_open_as_soon_as_the_gatekeepers_port_is(start, credentials, alice, gate):
    client = GramClient(alice, start(Gateway(credentials)))
    job = client.submit(shell(gate.wait))
    client.server.kill()
    client.server.is_ready = lambda: any(
        each.laddr.port == client.server.gram_port
        for each in psutil.Process(client.server.process.pid).net_connections()
    )
    client.server.start()
    assert client.status(job) == "ACTIVE"


def test_a_job_whose_supervisor_died_with_the_machine_fails_and_says_so(start, credentials, alice, workdir):
    client = GramClient(alice, start(Gateway(credentials)))
    job = client.submit(shell(f"echo $$ $PPID >>{workdir}/pids; exec sleep 100"))
    pids = wait_until(lambda: (workdir / "pids").exists() and (workdir / "pids").read_text().split(), "the job")
    client.server.kill()
    for pid in reversed(pids):
        psutil.Process(int(pid)).kill()
    client.server.start()

    client.await_state(job, "FAILED")
    assert "cannot be known" in client.server.job(job)["why"]
    assert (workdir / "pids").read_text().split() == pids


def test_sigterm_stops_the_gateway_cleanly_and_leaves_jobs_running(start, credentials, alice, gate):
    client = GramClient(alice, start(Gateway(credentials)))
    job = client.submit(shell(f"{gate.wait}; exit 5"))
    gate.await_job()
    processes = psutil.Process(client.server.process.pid).children(recursive=True)

    assert client.server.stop() == 0

    wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in processes), "their end")
    assert "Traceback" not in client.server.log()
    assert gate.is_occupied()
    gate.open()
    client.server.start()
    client.await_state(job, "DONE")
    assert client.server.job(job)["exit_code"] == 5


def test_the_gateways_other_processes_end_with_its_launcher(start, credentials, alice):
    gateway = start(Gateway(credentials))
    GramClient(alice, gateway).output("&(executable=/bin/true)")
    processes = psutil.Process(gateway.process.pid).children(recursive=True)
    gateway.process.kill()
    wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in processes), "their end")
    gateway.start()
    assert GramWire(alice, gateway).ping().http_status == 200


def test_a_second_gateway_on_the_same_state_is_refused(fork_gateway, alice):
    second = fork_gateway.gridgate("serve")
    assert second.returncode == 1
    assert f"another gateway is using {fork_gateway.state_dir}" in second.stderr
    assert GramWire(alice, fork_gateway).ping().http_status == 200


def test_sighup_ends_no_server_even_while_it_starts(start, credentials, alice):
    gateway = start(Gateway(credentials))
    crash(gateway, "server")
    (server,) = wait_until(lambda: gateway.processes("gateway.server"), "the next server")
    gateway.process.send_signal(signal.SIGHUP)

    assert GramWire(alice, gateway).ping().http_status == 200
    assert gateway.processes("gateway.server") == [server]
