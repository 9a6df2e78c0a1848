"""Staging with HTCondor's own file transfer plugins."""

import pytest

from tests.lab import Gateway, shared_folder, shell
from tests.lab.file_server import FileServer
from tests.lab.gram_wire import GramWire, State
from tests.lab.needs import need_in_jobs
from tests.lab.plugins import plugin_config


@pytest.fixture(scope="module")
def wire(credentials, pool):
    with shared_folder("plugins") as folder:
        config = plugin_config(folder, pool)
        with Gateway(credentials, pool, {"condor": {"config": config}}) as gateway:
            yield GramWire(credentials.alice, gateway)


def test_files_come_and_go_through_the_plugins(wire, start, workdir):
    web = start(FileServer())
    web.files["/in"] = b"two"
    base = web.url.replace("http", "osdf")
    staging = f"(file_stage_in=(data://text/plain,one a)({base}/in b))(file_stage_out=(c {base}/out))"

    job = wire.submit(f"{shell('cat a b >c')}(directory={workdir}){staging}")
    absent = wire.submit(f"{shell(':')}(directory={workdir})(file_stage_in=({base}/absent never))")

    assert wire.await_state(job, State.DONE, State.FAILED)["job-failure-code"] == 0
    assert web.uploads == {"/out": [b"onetwo"]}
    message = wire.await_state(absent, State.FAILED)["gt3-failure-message"]
    assert "osdf_plugin: " in message
    assert "404" in message
    assert not (workdir / "never").exists()


@pytest.mark.parametrize("url", ["rucio://localhost/scope/name", "srm://localhost/file"])
def test_a_scheme_that_no_plugin_serves_is_refused_with_those_on_offer(wire, url):
    need_in_jobs("globus-url-copy")
    reply = wire.request(f"&(executable=/bin/true)(stdin={url})")
    assert reply["gt3-failure-message"].endswith(
        "it offers data, dav, davs, file, ftp, gsiftp, http, https, osdf, stash"
    )
