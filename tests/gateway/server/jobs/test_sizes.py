"""What a large description may cost, in memory and on the disk."""

import pytest

from gateway.config import load
from tests.lab.rest import Rest

LARGE = f"&(executable=/bin/true)(arguments={'x' * 100_000})"


def restart(gateway, limits=""):
    gateway.stop()
    gateway.config_file.write_text(f"{gateway.config_file.read_text()}\n{limits}\n")
    gateway.launcher.config = load(gateway.config_file)
    gateway.start()


@pytest.mark.parametrize(("limit", "taken"), [("description_mib", 3), ("description_mib_per_identity", 5)])
def test_descriptions_over_a_limit_are_refused_by_its_name(local_gateway, rest, quick_credentials, limit, taken):
    restart(local_gateway, f"[limits]\n{limit} = 1")
    jobs = [rest.submit(LARGE, hold=True) for _ in range(taken)]
    for _ in range(2):
        error = rest.try_submit(LARGE, hold=True)["error"]
        assert (error["cause"], f"limits.{limit} of 1 MiB" in error["message"]) == ("unavailable", True)
        restart(local_gateway)
    with Rest(local_gateway, quick_credentials.ben) as ben:
        ben.submit("&(executable=/bin/true)", hold=True)
    rest.order("cancel", jobs[0])
    rest.submit(LARGE, hold=True)
    many_short = f"&(executable=/bin/true)(arguments={'ab ' * 20_000})"
    assert rest.try_submit(many_short)["error"]["cause"] == "limit"


def test_an_upload_does_not_rewrite_the_list_of_files_and_is_remembered_after_a_restart(local_gateway, rest):
    names = [f"in{number:02}" for number in range(20)]
    job = rest.try_submit("&(executable=/bin/cat)(arguments=in00 in19)(stdout=out)", uploads=names)["id"]
    record = local_gateway.query("SELECT record FROM jobs")
    for name in [*names[:-1], "in00"]:
        rest.request("PUT", f"/api/jobs/{job}/files/{name}", name).expect(200)
    assert local_gateway.query("SELECT record FROM jobs") == record
    assert local_gateway.query("SELECT count(*) FROM uploads") == [(19,)]

    restart(local_gateway)
    assert rest.job(job)["awaited"] == ["in19"]
    rest.request("PUT", f"/api/jobs/{job}/files/in19", "last").expect(200)
    assert (rest.wait(job)["awaited"], rest.file(job, "out")) == ([], b"in00last")
    assert local_gateway.query("SELECT * FROM uploads") == []
