"""New settings apply to a running gateway, and faulty ones change nothing."""

import signal
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tests.lab import Gateway, succeeded, wait_until
from tests.lab.rest import ARC, Rest


@pytest.fixture
def site(credentials, start):
    return start(Gateway(credentials, None, {"fork": {"max_running": 1}}))


@pytest.fixture
def rest(site, alice, start):
    return start(Rest(site, alice))


def reload(site, **tables):
    site.settings |= tables
    site.configure()
    return site.gridgate("admin", "reload")


def test_a_reload_applies_to_open_connections_waiting_jobs_and_running_agents(site, rest, gate):
    running, waiting = rest.wait(rest.script(gate.wait), "running")["id"], rest.script("true")
    processes, connection = site.children(), rest.connection.sock
    tables = {
        "fork": {"max_running": 2},
        "runtimes": {"ENV/NEW": {"environment": {"COLOUR": "red"}}},
        "queues": {"short": {"manager": "fork"}},
        "storage": {
            "tools": [{"schemes": ["echo"], "download": ["/bin/sh", "-c", 'echo "$0" >"$1"', "{url}", "{file}"]}]
        },
    }
    assert "[storage], [fork], [runtimes], [queues]" in succeeded(reload(site, **tables)).stdout

    assert rest.wait(waiting)["state"] == "done"
    id = rest.script("echo $COLOUR; cat in", "(queue=short)(software=ENV/NEW)(file_stage_in=(echo://localhost/a in))")
    assert rest.file(rest.wait(id)["id"], "out") == b"red\necho://localhost/a\n"
    assert all(word in rest.get(f"{ARC}/info").body for word in (b"ENV/NEW", b"short"))
    assert (site.children(), rest.connection.sock, rest.job(running)["state"]) == (processes, connection, "running")

    site.processes("gateway.server")[0].kill()
    wait_until(lambda: len(site.events("gateway.started")) == 2, "the next server")
    assert "error" not in rest.try_submit("&(executable=/bin/true)(queue=short)")


@pytest.mark.parametrize(
    ("tables", "complaint"),
    [
        ({"limits": {"jobs_per_identiti": 1}}, "did you mean jobs_per_identity"),
        ({"security": {"grid_mapfile": "absent"}}, "absent: No such file"),
        ({"accounting": {"apel_dir": "/etc/passwd/out"}, "info": {"site_name": "LAB"}}, "apel_dir cannot be made"),
        ({"gateway": {"gram_port": 1}, "limits": {"connections": 1}}, "gateway.gram_port, limits.connections needs a"),
    ],
)
def test_faulty_settings_are_refused_whole_with_the_reason(site, rest, tables, complaint):
    refused = reload(site, runtimes={"ENV/NEW": {}}, **tables)
    assert (refused.returncode, complaint in refused.stderr) == (1, True), refused.stderr
    earlier = len(site.events("settings.refused"))
    site.process.send_signal(signal.SIGHUP)
    assert complaint in wait_until(lambda: site.events("settings.refused")[earlier:], "the refusal")[0]["reason"]
    assert "error" in rest.try_submit("&(executable=/bin/true)(software=ENV/NEW)")

    site.processes("gateway.server")[0].kill()
    wait_until(lambda: len(site.events("gateway.started")) == 2, "the next server")
    assert (
        "ENV/NEW is not published" in rest.try_submit("&(executable=/bin/true)(software=ENV/NEW)")["error"]["message"]
    )
    assert rest.wait(rest.script("true"))["state"] == "done"


def test_no_request_fails_while_the_settings_change_again_and_again(site, rest):
    stop = Event()

    def submit_and_fetch():
        outputs = []
        while not stop.is_set():
            outputs.append(rest.file(rest.wait(rest.script("echo $ROUND"))["id"], "out"))
        return outputs

    with ThreadPoolExecutor() as threads:
        work = threads.submit(submit_and_fetch)
        for number in range(1, 21):
            site.settings |= {"gateway": {"job_environment": {"ROUND": str(number)}}, "info": {"vos": [f"v{number}"]}}
            site.configure()
            site.process.send_signal(signal.SIGHUP)
            wait_until(lambda count=number: len(site.events("settings.reloaded")) == count, "the reload")
        stop.set()
    rounds = [int(output.strip() or 0) for output in work.result()]
    assert rounds == sorted(rounds)
    assert rest.file(rest.wait(rest.script("echo $ROUND"))["id"], "out") == b"20\n"
    assert "Traceback" not in site.log()
