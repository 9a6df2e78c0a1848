"""What a job and its request cannot reach. The kernel decides, since all of it is done as the job's account."""

import os
import shutil

import psutil
import pytest

from tests.lab import Gateway, GramClient, need_root, shell, wait_until
from tests.lab.gram_wire import GramWire, State

SECRET = "only-for-its-owner"


@pytest.fixture(scope="module")
def site(credentials):
    need_root("a site's accounts")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GATEWAY_SECRET", SECRET)
        with Gateway(credentials) as gateway:
            yield gateway


@pytest.fixture(params=["another account's", "the gateway's", "root's"])
def closed_file(request, site, bob, workdir):
    """A file that Alice may neither read nor write, in a folder that is as closed."""
    if request.param == "the gateway's":
        folder, owner = site.state_dir / "gateway", "gridgate"
    else:
        folder, owner = workdir / "closed", "root" if request.param == "root's" else bob.account
        folder.mkdir(0o700)
        shutil.chown(folder, owner)
    path = folder / "secret"
    path.write_text(f"#!/bin/echo {SECRET}\n")
    path.chmod(0o700)
    shutil.chown(path, owner)
    return path


def test_no_path_or_link_in_a_request_reaches_a_file_that_is_closed_to_its_account(site, alice, closed_file, workdir):
    link, copy, own = workdir / "link", workdir / "copy", workdir / "own"
    link.symlink_to(closed_file)
    shutil.chown(os.fspath(workdir), alice.account)
    os.lchown(link, workdir.stat().st_uid, -1)
    own.write_text("overwritten")
    wire, before = GramWire(alice, site), closed_file.read_text()
    for path in (closed_file, link):
        for relations in (
            f"(executable={path})(stdout={copy})",
            f"(executable=/bin/cat)(stdin={path})(stdout={copy})",
            f"(executable=/bin/date)(stdout={path})",
            f"(executable=/bin/date)(stderr=({path})({copy}))(arguments=bad)",
            f"(executable=/bin/true)(file_stage_in=(file://{path} {copy}))",
            f"(executable=/bin/true)(file_stage_in=(file://{own} {closed_file}))",
            f"(executable=/bin/true)(file_stage_out=({path} file://{copy}))",
            f"(executable=/bin/true)(file_stage_out=({own} file://{closed_file}))",
            f"(executable=/bin/true)(directory={closed_file.parent})",
            f"(executable=/bin/true)(scratch_dir={closed_file.parent})",
        ):
            reply = wire.request(f"&{relations}")
            if reply["status"] == 0:
                reply = wire.await_state(reply["job-manager-url"], State.DONE, State.FAILED)
                assert reply["status"] == State.FAILED, relations
            assert b"Permission denied" in reply.body, relations
            assert not (copy.exists() and SECRET in copy.read_text())
    job = wire.submit(f"&(executable=/bin/true)(file_clean_up={closed_file})")
    wire.await_state(job, State.DONE, State.FAILED)
    assert closed_file.read_text() == before


def test_a_job_inherits_nothing_of_the_gateway(site, alice):
    client = GramClient(alice, site)
    assert SECRET not in client.output(shell("env; cat /proc/$PPID/environ"))
    assert client.output(shell("ls /proc/$$/fd")).split() == ["0", "1", "2"]
    assert client.output(shell("id")) == alice.run("id", alice.account).stdout


def test_a_job_cannot_read_the_host_s_key_the_store_or_another_account_s_proxy(site, credentials, alice, bob, workdir):
    bobs = GramWire(bob, site)
    job = bobs.submit(shell("echo $X509_USER_PROXY; exec sleep 60") + f"(stdout={workdir}/proxy)")
    proxy = wait_until(lambda: (workdir / "proxy").exists() and (workdir / "proxy").read_text().strip())
    secrets = [credentials.host_key, site.state_dir / "gateway" / "jobs.sqlite", proxy]
    assert all(map(os.path.exists, secrets))
    readable = "; ".join(f"test -r {path} && echo {path}" for path in secrets)
    assert GramClient(alice, site).output(shell(f"{readable}; echo tried")) == "tried\n"
    bobs.query(job, "cancel")


def test_no_process_is_root_but_the_launcher_and_the_template(site, alice):
    GramWire(alice, site).submit("&(executable=/bin/true)")
    agents = site.processes("gateway.agent")
    (template,) = (each for each in (*site.children(), *agents) if 0 in (*each.uids(), *each.gids()))
    assert agents[0].parent() == template
    assert site.processes("gateway.server")[0].username() == "gridgate"
    assert not template.net_connections("inet")
    assert {each.status for each in psutil.Process(site.process.pid).net_connections("tcp")} == {psutil.CONN_LISTEN}
