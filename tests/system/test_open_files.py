"""A gateway whose soft and hard limits of open files are both 1,024."""

from threading import Event

import pytest

from tests.lab import Gateway, wait_until
from tests.lab.file_server import FileServer
from tests.lab.rest import Rest


class TightGateway(Gateway):
    def command(self):
        return ["prlimit", "--nofile=1024", *super().command()]


@pytest.fixture(scope="module")
def tight(credentials):
    with TightGateway(credentials) as gateway:
        yield gateway


def test_200_jobs_with_slow_inputs_all_succeed_and_a_quick_job_passes_them(tight, alice, start, workdir):
    web, release, rest = start(FileServer()), Event(), start(Rest(tight, alice))
    web.socket.listen(2048)

    def slowly(handler):
        handler.answer(200, b"s", {"Content-Length": 4})
        release.wait(120)
        handler.wfile.write(b"low")

    def submit(names):
        pairs = "".join(f"({web.url}/{name} {name})" for name in names)
        return rest.submit(f"&(executable=/bin/true)(directory={workdir})(file_stage_in={pairs})")

    inputs = [[f"slow-{job}-{number}" for number in range(8)] for job in range(200)]
    web.tricks = {f"/{name}": slowly for names in inputs for name in names}
    web.files["/quick"] = b"quick"
    try:
        slow = list(map(submit, inputs))
        wait_until(lambda: len(web.requests) >= 200, "each job's first transfer")
        assert rest.wait(submit(["quick"]))["state"] == "done"
        assert len(web.requests) <= 300
    finally:
        release.set()
    assert {rest.wait(job)["state"] for job in slow} == {"done"}
    assert [path.read_text() for path in workdir.glob("slow*")] == ["slow"] * 1600
