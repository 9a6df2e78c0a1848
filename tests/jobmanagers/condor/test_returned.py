"""The wrapper and the moving of results, with a copy of the scratch folder in place of HTCondor's file transfer."""

import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from gateway.security.proxies import key_pem, new_key
from jobmanagers.condor.submit import returned
from jobmanagers.condor.submit.wrapper import wrapper_text, write_wrapper
from jobmanagers.description import JobDescription, Placement
from jobmanagers.faults import JobError
from tests.jobmanagers.condor.recorded import Site

SITE = Site(always_transfer=True)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def run(tmp_path, home):
    """Runs each script as one copy of a job, and returns the job. What the copies leave is in `tmp_path/returned`."""

    def run(*scripts, inputs=None, pairs=(), **fields):
        write(home, inputs or {})
        job = JobDescription("/bin/sh", str(home), str(tmp_path), machine_has_executable=True, **fields)
        job = replace(job, inputs=tuple(str(home / name) for name in inputs or {}))
        job = replace(job, placement=Placement(condor_submit=pairs))
        wrapper = wrapper_text(job, SITE.admission.analyse(job)[0])
        for number, script in enumerate(scripts):
            scratch = tmp_path / f"scratch {number}"
            scratch.mkdir()
            write(scratch, inputs or {})
            command = ["/bin/sh", "-c", wrapper, "wrapper", "-ec", script]
            subprocess.run(command, cwd=scratch, env={"_CONDOR_SCRATCH_DIR": str(scratch)}, check=True)
            shutil.copytree(scratch, tmp_path / "returned", dirs_exist_ok=True)
            shutil.rmtree(scratch)
        return job

    return run


def test_a_file_that_the_job_never_saw_is_kept_and_stderr_says_so(run, home):
    write(home, {"table": "precious", "table.~1~": "older", "d/deep": "mine", "link": "file", "same": "1", "out": "0"})
    script = "mkdir d; for name in table d/deep same out input; do printf 1 >>$name; done; ln -s same link"
    returned.move_results(run(script, inputs={"input": "0"}, outputs=(str(home / "out"),), stderr=str(home / "err")))
    files = read(home)
    assert f"{home}/table.~2~" in files.pop("err")
    kept = {"table.~1~": "older", "table.~2~": "precious", "d/deep.~1~": "mine", "link.~1~": "file"}
    assert files == {"table": "1", "d/deep": "1", "link": "1", "same": "1", "out": "1", "input": "01", **kept}


def test_inputs_in_a_renamed_folder_come_back_and_unchanged_ones_do_not(run, home, tmp_path):
    inputs = {"now/x": "old", "next/x": "new", "same/a 'b'": "same"}
    job = run("mv now before; mv next now", inputs=inputs)
    assert not any((tmp_path / "returned/same").iterdir())
    returned.move_results(job)
    assert read(home) == inputs | {"now/x": "new", "before/x": "old"}


def test_a_file_with_the_name_of_stdout_is_added_to_what_was_streamed(run, home):
    write(home, {"out": "streamed\n"})
    returned.move_results(run("echo own >>out", stdout=str(home / "out")))
    assert read(home) == {"out": "streamed\nown\n"}


@pytest.mark.parametrize("pair", [("transfer_output_files", "db, latest"), ("transfer_output_remaps", '"db=copy"')])
def test_inputs_and_links_stay_for_htcondor_if_the_request_chooses_the_outputs(run, tmp_path, pair):
    run("printf 3 >run3; ln -s run3 latest", inputs={"db": "A"}, pairs=(pair,))
    assert read(tmp_path / "returned") == {"db": "A", "run3": "3", "latest": "3"}


def test_an_input_can_become_another_kind_of_file(run, home):
    script = "printf new >v2; ln -sf v2 link; rm -r file folder; printf 1 >file; mkdir folder; printf 2 >folder/x"
    job = run(script, inputs={"link": "old", "file/x": "A", "folder": "B"})
    for _ in range(2):  # as after a crash
        returned.move_results(job)
        assert read(home) == {"v2": "new", "link": "new", "file": "1", "file.~1~/x": "A", "folder/x": "2"}


def test_the_other_results_are_moved_after_one_fails(run, home):
    (home / "m").symlink_to("no/such/folder")
    job = run("touch a m z; ln -s a link", outputs=(str(home / "m"),))
    with pytest.raises(JobError, match="home/m: No such file"):
        returned.move_results(job)
    assert read(home).keys() == {"a", "z", "link"}


def test_every_copys_links_come_back_and_none_points_into_the_scratch_folder(run, home):
    scripts = 'mkdir -p d/e; ln -s "$PWD/a" d/e/first', 'ln -s "$PWD/a" second; ln -s "$PWD" top'
    returned.move_results(run(*scripts, inputs={"a": "A"}))
    links = {name: os.readlink(home / name) for name in ("d/e/first", "second", "top")}
    assert links == {"d/e/first": "../../a", "second": "a", "top": "."}


def test_the_empty_folders_that_htcondor_mounts_are_not_results(run, home):
    returned.move_results(run("mkdir -p tmp/hsperfdata_alice var/tmp empty"))
    assert os.listdir(home) == ["empty"]


@pytest.mark.parametrize("relation", ["(stdin=d/in)", "(executable=d/in)", "(condorsubmit=(transfer_input_files /in))"])
def test_two_files_that_would_get_one_name_on_the_machine_are_refused(relation):
    staged = "(file_stage_in=(https://localhost/a in))"
    assert "would both be named 'in'" in SITE.refusal(staged + relation)
    assert SITE.text(f"{staged}(stdin=./in)(executable=in)(condorsubmit=(transfer_input_files 'in, a/, b/'))")


def test_the_proxy_does_not_come_back_but_a_result_of_that_name_does(run, home, tmp_path):
    (tmp_path / "delegated").write_bytes(key_pem(new_key()))
    returned.move_results(run("cp ../delegated proxy", proxy=str(tmp_path / "proxy")))
    assert read(home) == {}
    returned.move_results(run("printf mine >proxy", proxy=str(tmp_path / "proxy")))
    assert read(home) == {"proxy": "mine"}


def test_a_job_that_gets_its_proxy_through_the_link_may_leave_a_key_named_proxy(run, home, tmp_path):
    (tmp_path / "delegated").write_bytes(key := key_pem(new_key()))
    job = run("cp ../delegated proxy; cp proxy .gridgate-proxy", proxy=str(tmp_path / "proxy"))
    for _ in range(2):  # as for a restart
        write_wrapper(job, SITE.admission.analyse(job)[0])
    returned.move_results(job)
    assert read(home) == {"proxy": key.decode()}
    assert read(tmp_path / "returned") == {}


@pytest.mark.parametrize(
    "relation",
    [
        "(file_stage_in=(https://localhost/a {}))",
        "(file_stage_in=(https://localhost/a {}/below))",
        "(file_stage_out=({} https://localhost/a))",
        "(stdin=/elsewhere/{})",
        "(executable={})",
        "(condorsubmit=(transfer_input_files {}))",
    ],
)
def test_a_file_with_a_name_that_is_taken_in_the_scratch_folder_is_refused_if_it_must_travel(relation):
    for name in (".gridgate", ".gridgate-run", ".Gridgate-Proxy", "_condor_stdout", ".job.ad"):
        assert f"its own file named {name!r}" in SITE.refusal(relation.format(name))
    for name in ("proxy", "token", ".gridgate-empty", ".gridgate-tasks"):
        assert SITE.text(relation.format(name))


@pytest.mark.parametrize(
    ("relation", "name"),
    [
        ("(condorsubmit=(docker_image python))", "proxy"),
        ("(executable=https://localhost/b)", "executable"),
        ("(stdin=https://localhost/b)", "stdin"),
    ],
)
def test_a_name_that_is_taken_only_in_some_jobs_is_refused_only_in_those(relation, name):
    site = Site(always_transfer=True, refuse_impossible=False)
    for file in (f"(file_stage_in=(https://localhost/a {name}))", f"(file_stage_out=({name} https://localhost/a))"):
        assert f"named {name!r}" in site.refusal(relation + file)
        assert site.text(file)


def test_the_names_that_the_gateway_and_htcondors_own_clients_choose_are_not_refused():
    assert SITE.text("(executable='a,b')(stdout=_condor_stdout)(file_stage_out=(_condor_stdout https://localhost/a))")
    in_home = JobDescription("/bin/sh", "/home/a", "/home/a/.gridgate/1", inputs=("/home/a/.gridgate/1/cached-x",))
    assert SITE.admission.check(in_home, 0, files_ready=False)
    assert Site().text("(file_stage_in=(https://localhost/a .job.ad))")
