"""A job's directory: moving files in and out of it, and never beyond it."""

import os
from pathlib import Path

import pytest
from lxml import etree

from tests.lab import succeeded, wait_until
from tests.lab.file_server import FileServer
from tests.lab.gateway import job_id
from tests.lab.needs import need_in_jobs
from tests.lab.rest import ARC, Rest

MIB = 1 << 20


@pytest.fixture
def job(rest):
    """One that never starts."""
    return rest.submit("&(executable=/bin/true)", uploads=["in", "never"])


@pytest.fixture(scope="module")
def linked(fork_gateway, credentials):
    """A job with a proxy, which has left all manner of links."""
    with Rest(fork_gateway, credentials.alice) as rest:
        id = rest.script(
            "echo real >real; mkdir sub; ln -s ../real sub/inside; ln -s sub folder; mkfifo pipe; ln -s loop loop\n"
            "ln -s /etc/passwd outside; ln -s ../proxy secret; ln -s .. up; ln -s ../new dangling\n"
            "printf odd >\"$(printf 'caf\\351')\"; rm out; ln -s ../proxy out",
            delegation=rest.delegate(),
        )
        assert rest.wait(id)["exit_code"] == 0
        return id


@pytest.mark.parametrize("size", [0, 1, MIB - 1, MIB, 2 * MIB + 1])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_file_comes_back_as_it_was_sent(rest, job, size, chunked):
    content, url = os.urandom(size), f"/api/jobs/{job}/files/a/b%20%C3%A9%25%3F"
    rest.request("PUT", url, iter([content]) if chunked else content).expect(200)
    assert rest.get(url).body == content
    assert rest.request("HEAD", url).headers["Content-Length"] == str(size)
    (listed,) = rest.get(f"/api/jobs/{job}/files").json["files"]
    assert (listed["path"], listed["url"], listed["size"]) == ("a/b é%?", url, size)


@pytest.mark.parametrize(
    ("asked", "status", "body", "told"),
    [
        ("2-4", 206, b"234", "2-4/10"),
        ("7-", 206, b"789", "7-9/10"),
        ("-2", 206, b"89", "8-9/10"),
        ("5-500", 206, b"56789", "5-9/10"),
        ("10-", 416, None, "*/10"),
        ("4-2", 200, b"0123456789", None),
        ("0-1,4-5", 200, b"0123456789", None),
    ],
)
def test_a_range_gives_those_bytes(rest, job, asked, status, body, told):
    rest.request("PUT", url := f"{ARC}/jobs/{job}/session/in", "0123456789")
    reply = rest.get(url, Range=f"bytes={asked}").expect(status)
    assert reply.headers["Content-Range"] == (told and f"bytes {told}")
    assert body in (None, reply.body)


def test_a_large_file_costs_the_gateway_no_more_memory_than_a_small_one(rest, job, fork_gateway):
    def peak():
        processes = fork_gateway.processes("gateway.server") + fork_gateway.processes("gateway.agent")
        lines = (line for each in processes for line in open(f"/proc/{each.pid}/status") if "VmHWM" in line)  # noqa: SIM115
        return sum(int(line.split()[1]) for line in lines) * 1024

    def send_and_fetch(pieces):
        piece, url = os.urandom(MIB), f"/api/jobs/{job}/files/big"
        rest.request("PUT", url, iter([piece] * pieces), {"Content-Length": str(pieces * MIB)}).expect(200)
        response = rest.begin("GET", url)
        # While nothing is read, a gateway without back-pressure would take in the whole file.
        wait_until(lambda: network.cpu_percent(0.2) < 5, "the gateway to pause")
        assert all(response.read(MIB) == piece for _ in range(pieces))
        assert response.read() == b""

    (network,) = fork_gateway.processes("gateway.server")
    send_and_fetch(8)
    before = peak()
    send_and_fetch(160)
    assert peak() - before < 50 * MIB
    rest.order("clean", job)


def test_an_upload_that_breaks_off_leaves_nothing_and_starts_nothing(rest, fork_gateway, workdir):
    id = rest.script(f"cd ..; pwd >{workdir}/spool")
    rest.wait(id)
    waiting = rest.submit("&(executable=/bin/true)", uploads=["in"])
    spool = (workdir / (workdir / "spool").read_text().strip()).with_name(waiting)
    with Rest(fork_gateway, rest.user) as broken:
        broken.connection.request("PUT", f"/api/jobs/{waiting}/files/in", b"x" * 2 * MIB, {"Content-Length": 3 * MIB})
        wait_until(lambda: list(spool.glob("upload-*")), "the first piece to be written")
        assert rest.get(f"/api/jobs/{waiting}/files").json["files"] == []
    wait_until(lambda: not list(spool.glob("upload-*")), "the pieces to be removed")
    assert rest.job(waiting)["awaited"] == ["in"]


def test_part_of_a_file_is_not_taken_for_the_whole(rest, job):
    rest.request("PUT", f"{ARC}/jobs/{job}/session/in", "abc", {"Content-Range": "bytes 0-2/9"}).expect(501)
    assert "in" in rest.job(job)["awaited"]


@pytest.mark.parametrize("method", ["GET", "PUT", "PROPFIND", "DELETE"])
@pytest.mark.parametrize(
    "path", ["../proxy", "%2e%2e/proxy", "sub/..%2f..%2fproxy", "%2fetc/passwd", "real%00", "up/proxy"]
)
def test_no_path_leads_out(rest, linked, method, path):
    reply = rest.request(method, f"{ARC}/jobs/{linked}/session/{path}", "x" if method == "PUT" else None)
    assert reply.status in (400, 403)


@pytest.mark.parametrize("method", ["GET", "PUT", "PROPFIND"])
@pytest.mark.parametrize("link", ["outside", "secret", "up", "dangling"])
def test_no_link_leads_out(rest, linked, method, link):
    reply = rest.request(method, f"{ARC}/jobs/{linked}/session/{link}", "x" if method == "PUT" else None)
    assert "leads out" in reply.expect(403).message


def test_output_that_is_a_link_leads_nowhere_either(rest, linked):
    rest.get(f"/api/jobs/{linked}/output/stdout").expect(403)


def test_a_directory_that_its_job_has_swapped_for_a_link_is_not_followed(rest):
    id = rest.script("cd ..; mv session away; ln -s /etc session")
    rest.wait(id)
    rest.get(f"/api/jobs/{id}/files/passwd").expect(403)
    rest.get(f"/api/jobs/{id}/files").expect(403)


def test_what_is_listed_is_what_can_be_fetched(rest, linked):
    files = {
        each["path"]: rest.get(each["url"]).expect(200).body
        for each in rest.get(f"/api/jobs/{linked}/files").json["files"]
    }
    assert files.keys() == {"job.sh", "err", "real", "sub/inside", r"caf\xe9"}
    assert files["sub/inside"] == rest.file(linked, "folder/inside") == b"real\n"
    for name in ("pipe", "loop", "sub", "absent"):
        rest.get(f"/api/jobs/{linked}/files/{name}").expect(404)


def test_a_folder_is_listed_and_a_file_removed(rest, job):
    session = f"{ARC}/jobs/{job}/session"
    for name in ("top", "sub/deep"):
        rest.request("PUT", f"{session}/{name}", "abc").expect(200)
    assert rest.get(session).json == {"file": ["top"], "dir": ["sub"], "dirs": ["sub"]}
    rest.request("DELETE", f"{session}/sub/deep").expect(200)
    assert rest.get(f"{session}/sub/").json == {"file": [], "dir": []}


def test_what_cannot_be_fetched_is_listed_with_the_reason(rest, linked):
    skipped = rest.get(f"/api/jobs/{linked}/files").json["skipped"]
    assert {each["path"] for each in skipped} == {
        "folder",
        "pipe",
        "loop",
        "outside",
        "secret",
        "up",
        "dangling",
        "out",
    }
    assert not any(each["unreadable"] for each in skipped)
    offered = set(rest.get(f"{ARC}/jobs/{linked}/session").json["file"])
    assert offered >= {"folder", "pipe", "outside"}
    assert "link to a folder" in rest.get(f"{ARC}/jobs/{linked}/session/folder").expect(404).message


def test_a_locked_folder_or_an_endless_chain_of_links_is_named_and_hides_no_other_file(rest):
    chain = "import os\nfor n in range(1100): os.symlink(str(n + 1), f'links/{n}')"
    id = rest.script(f'mkdir locked blind links; chmod 0 locked; chmod 400 blind; /usr/bin/python3 -c "{chain}"')
    assert rest.wait(id)["exit_code"] == 0
    listing = rest.get(f"/api/jobs/{id}/files").json
    assert [each["path"] for each in listing["files"]] == ["err", "job.sh", "out"]
    assert [each["path"] for each in listing["skipped"] if each["unreadable"]] == ["blind", "locked"]
    assert "symbolic links" in rest.get(f"/api/jobs/{id}/files/links/0").expect(404).message
    for method, path in [("GET", "locked"), ("PROPFIND", "locked"), ("PROPFIND", "")]:
        assert "Permission denied" in rest.request(method, f"{ARC}/jobs/{id}/session/{path}").expect(404).message


@pytest.mark.parametrize("name", ["d", "level"])
def test_folders_1200_deep_are_listed_fetched_and_cleaned(rest, name):
    dig = f"import os\nfor _ in range(1200): os.mkdir('{name}'); os.chdir('{name}')\nopen('f', 'w').write('deep')"
    id = rest.script(f'pwd; /usr/bin/python3 -c "{dig}"; chmod 500 {name}/{name}')
    rest.wait(id)
    spool = Path(rest.file(id, "out").decode().strip()).parent
    (file,) = rest.get(f"/api/jobs/{id}/files?path={name}").json["files"]
    assert (file["path"], rest.get(file["url"]).body) == (f"{name}/" * 1200 + "f", b"deep")
    rest.order("clean", id)
    wait_until(lambda: not spool.exists(), "the job's files to be removed")


def test_a_path_too_long_for_any_request_is_named_as_unreadable(rest):
    id = rest.script(f"mkdir -p {'/'.join(['d' * 200] * 80)}")
    rest.wait(id)
    (skipped,) = rest.get(f"/api/jobs/{id}/files").json["skipped"]
    assert (skipped["unreadable"], "too long" in skipped["reason"]) == (True, True)


@pytest.mark.parametrize("limit", [1, 2, 3, 100])
def test_the_pages_of_a_listing_hold_everything_once(rest, limit):
    id = rest.script("mkdir -p a/b/c a.b empty; touch a/b/c/1 a/b/2 a/z a.b/3 \"$(printf 'a/\\377')\"; mkfifo a/p")
    rest.wait(id)
    pages = [rest.get(f"/api/jobs/{id}/files?limit={limit}").json]
    while pages[-1]["next"]:
        pages.append(rest.get(pages[-1]["next"]).json)
    whole = rest.get(f"/api/jobs/{id}/files").json
    for kind, count in [("files", 8), ("skipped", 1), ("empty_folders", 1)]:
        assert [each for page in pages for each in page[kind]] == whole[kind]
        assert len(whole[kind]) == count
    assert max(len(page["files"]) for page in pages) <= limit


def test_an_upload_is_an_input_until_the_job_changes_it(rest):
    script = "printf new >same-size; cp -p kept moved"
    id = rest.submit(f'&(executable=/bin/sh)(arguments=-c "{script}")', uploads=["kept", "same-size", "moved"])
    for name, content in [("kept", "old"), ("same-size", "old"), ("moved", "other")]:
        rest.request("PUT", f"/api/jobs/{id}/files/{name}", content).expect(200)
    rest.wait(id)
    assert [each["path"] for each in rest.get(f"/api/jobs/{id}/files").json["files"] if each["input"]] == ["kept"]


def test_a_spool_that_is_away_is_an_error_and_never_empty(rest):
    id = rest.script("pwd")
    rest.wait(id)
    spool = Path(rest.file(id, "out").decode().strip()).parent
    away = spool.rename(f"{spool}.away")
    for path in ("files", "files/out", "output/stdout"):
        assert "cannot be reached" in rest.get(f"/api/jobs/{id}/{path}").expect(503).message
    for method in ("GET", "PROPFIND"):
        rest.request(method, f"{ARC}/jobs/{id}/session").expect(503)
    away.rename(spool)
    assert rest.file(id, "out")


@pytest.mark.parametrize(("script", "reason"), [("rm out", "No such file"), ("chmod 0 out", "Permission denied")])
def test_output_that_cannot_be_read_is_an_error(rest, script, reason):
    rest.wait(id := rest.script(f"echo lost; {script}"))
    assert reason in rest.get(f"/api/jobs/{id}/output/stdout").expect(404).message


def test_a_long_listing_is_whole_in_each_of_its_forms(rest):
    id = rest.script("seq 1000 | xargs touch")
    rest.wait(id)
    dav = etree.fromstring(rest.request("PROPFIND", f"{ARC}/jobs/{id}/session").expect(200).body)
    names = {each.text for each in dav.iterfind("{DAV:}response/*/*/{DAV:}displayname")}
    assert names - {None} == set(rest.get(f"{ARC}/jobs/{id}/session").json["file"])
    assert len(names) == 1004


def test_output_that_only_globus_still_has_is_not_taken_for_none(rest, fork_gateway, alice):
    need_in_jobs("globus-gass-cache")
    submitted = alice.run("globus-job-submit", fork_gateway.contact("fork"), "/bin/echo", "kept")
    id = job_id(succeeded(submitted).stdout.strip())
    rest.wait(id)
    assert "globus-job-get-output" in rest.get(f"/api/jobs/{id}/output/stdout").expect(404).message


def test_streams_that_share_a_url_can_each_be_read(rest, start):
    url = f"{start(FileServer()).url}/log"
    id = rest.submit(f"&(executable=/bin/echo)(arguments=both)(stdout={url})(stderr={url})")
    rest.wait(id)
    assert [rest.get(f"/api/jobs/{id}/output/{name}").body for name in ("stdout", "stderr")] == [b"both\n"] * 2


def test_output_outside_the_jobs_directory_is_named(rest, workdir):
    rest.wait(id := rest.submit(f"&(executable=/bin/true)(stdout={workdir}/out)"))
    assert f"{workdir}/out on the head node" in rest.get(f"/api/jobs/{id}/output/stdout").expect(403).message
