"""Stock Globus clients cannot tell gridgate from GRAM5: files that travel with a job.

`tmp_path` is the client's disk, which a job's account cannot read, and `workdir` is the site's.
"""

from pathlib import Path

import pytest

from tests.lab import shell, succeeded, wait_until
from tests.lab.gram_client import all_services_on_gridgate


def gass(path):
    """The URL of a file on the client's disk."""
    return f'$(GLOBUSRUN_GASS_URL)#"{path}"'


@all_services_on_gridgate
def test_files_are_staged_in_and_out_and_cleaned_up(gram, tmp_path, workdir, service):
    (tmp_path / "own").write_text("own\n")
    (tmp_path / "common").write_text("common\n")
    (tmp_path / "empty").touch()
    rsl = shell("cat a b c >result; : >nothing") + (
        f"(directory={workdir})"
        f"(file_stage_in=({gass(tmp_path / 'own')} a)({gass(tmp_path / 'empty')} b))"
        f"(file_stage_in_shared=({gass(tmp_path / 'common')} c))"
        f"(file_stage_out=(result {gass(tmp_path / 'result')})(nothing {gass(tmp_path / 'nothing')}))"
        f"(file_clean_up={workdir}/a {workdir}/result)"
    )

    gram.output(rsl, service=service)

    assert (tmp_path / "result").read_text() == "own\ncommon\n"
    assert (tmp_path / "nothing").read_text() == ""
    wait_until(lambda: not (workdir / "a").exists() and not (workdir / "result").exists(), "the clean-up")
    assert (workdir / "b").exists()


def test_files_are_staged_from_and_to_the_sites_own_disk(gram, workdir):
    (workdir / "source").write_text("local\n")
    staging = f"(file_stage_in=(file://{workdir}/source copy))(file_stage_out=(copy file://{workdir}/target))"
    assert gram.output(f"&(executable=/bin/cat)(arguments=copy)(directory={workdir}){staging}") == "local\n"
    assert (workdir / "target").read_text() == "local\n"


def test_a_batch_job_stages_in_before_globusrun_leaves(gram, tmp_path, workdir):
    (tmp_path / "program").write_text("#!/bin/sh\necho staged\n")
    rsl = f"&(executable={gass(tmp_path / 'program')})(stdout={workdir}/out)"
    job = succeeded(gram.globusrun("-s", "-b", rsl)).stdout.strip()
    gram.await_state(job, "DONE")
    assert (workdir / "out").read_text() == "staged\n"


def test_a_scratch_directory_is_made_for_the_job_and_removed_after_it(gram, workdir):
    rsl = (
        shell("pwd; echo $SCRATCH_DIRECTORY; touch litter") + f"(scratch_dir={workdir})(directory=$(SCRATCH_DIRECTORY))"
    )
    directory, variable = map(Path, gram.output(rsl).split())
    assert directory == variable
    assert directory.parent == workdir
    assert directory.name.startswith("gram_scratch_")
    wait_until(lambda: not directory.exists(), "the scratch directory to go")


def test_a_stream_goes_to_each_of_its_destinations(gram, tmp_path, workdir):
    destinations = f"({gass('/dev/stdout')})({gass(tmp_path / 'out')})({workdir}/out)"
    assert gram.output(f"&(executable=/bin/echo)(arguments=everywhere)(stdout={destinations})") == "everywhere\n"
    assert (tmp_path / "out").read_text() == (workdir / "out").read_text() == "everywhere\n"


def test_a_terminal_that_is_named_twice_gets_the_output_twice(gram):
    terminal = f"({gass('/dev/stdout')})"
    assert gram.output(f"&(executable=/bin/echo)(arguments=again)(stdout={terminal}{terminal})") == "again\nagain\n"


def test_a_fork_job_appends_to_local_output_files(gram, workdir):
    (workdir / "out").write_text("earlier\n")
    (workdir / "out").chmod(0o666)
    gram.output(shell("echo later; echo complaint >&2") + f"(directory={workdir})(stdout=out)(stderr=err)")
    assert (workdir / "out").read_text() == "earlier\nlater\n"
    assert (workdir / "err").read_text() == "complaint\n"


def test_output_written_to_the_cache_can_be_staged_out(gram, tmp_path):
    entry = "x-gass-cache://$(GLOBUS_GRAM_JOB_CONTACT)out"
    gram.output(f"{shell('echo cached')}(stdout={entry})(file_stage_out=({entry} {gass(tmp_path / 'out')}))")
    assert (tmp_path / "out").read_text() == "cached\n"


def test_the_spooled_streams_can_be_staged_out(gram, tmp_path):
    rsl = shell("echo result; echo complaint >&2") + (
        "(stdout=$(GLOBUS_CACHED_STDOUT))(stderr=$(GLOBUS_CACHED_STDERR))"
        f"(file_stage_out=($(GLOBUS_CACHED_STDOUT) {gass(tmp_path / 'out')})"
        f"($(GLOBUS_CACHED_STDERR) {gass(tmp_path / 'err')}))"
    )
    assert gram.output(rsl) == ""
    assert (tmp_path / "out").read_text() == "result\n"
    assert (tmp_path / "err").read_text() == "complaint\n"


@pytest.mark.parametrize(
    ("relations", "code"),
    [
        pytest.param(f"(executable={gass('/no/such/file')})", 43, id="executable"),
        pytest.param(f"(executable=/bin/cat)(stdin={gass('/no/such/file')})", 44, id="stdin"),
        pytest.param(f"(executable=/bin/true)(file_stage_in=({gass('/no/such/file')} copy))", 135, id="stage-in"),
        pytest.param(
            f"(executable=/bin/true)(file_stage_out=(/no/such/file {gass('/dev/null')}))", 155, id="stage-out"
        ),
    ],
)
def test_a_failed_transfer_fails_the_job_and_names_the_file(gram, workdir, relations, code):
    job = gram.globusrun("-w", f"&{relations}(directory={workdir})")
    assert job.returncode == code
    # GRAM5 names only a file that it could not fetch.
    assert ("/no/such/file" in job.stderr) is gram.differs(gridgate=True, gram5=code != 155)
