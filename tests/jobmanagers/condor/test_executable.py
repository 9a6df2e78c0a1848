"""What a job's files say of where it can run."""

import shlex
import struct

import classad2
import pytest

from infoprovider.formats import commands
from jobmanagers.pool_view import PoolView
from tests.infoprovider.ads import recorded_summary
from tests.jobmanagers.condor.recorded import Site

ELF_X86_64 = b"\x7fELF\x02\x01".ljust(18, b"\0") + struct.pack("<H", 62)
LINUX_X86 = {"almalinux9-x86_64", "debian12-x86_64"}


@pytest.fixture
def executable(tmp_path):
    def write(content):
        (path := tmp_path / "program").write_bytes(content)
        path.chmod(0o755)
        return f"(executable={path})"

    return write


def platforms_reached(site, relations):
    requirements = classad2.ExprTree(site.lines(relations, files_ready=True)["requirements"])
    job = classad2.ClassAd({"GridgateChoosy": False})
    classes = recorded_summary().classes
    return {each.platform.name for each in classes if requirements.eval(job, classad2.ClassAd(each.attributes)) is True}


def test_a_binary_is_refused_only_if_none_of_its_machines_could_run_it(tmp_path):
    (program := tmp_path / "a.out").write_bytes(ELF_X86_64)
    program.chmod(0o755)
    site, run = Site(), f"(executable={program})"
    assert site.refusal(f"{run}(platform=linux-arm64 macos)", files_ready=True) == (
        f"executable {program} was built for linux on x86_64, but the job is sent to macos14-arm64, ubuntu24-arm64. "
        "Build it for there, or send a script. It would run with (platform=almalinux9-x86_64 debian12-x86_64)"
    )
    for relations in ("", "(platform=linux macos)", "(platform=macos)(condorsubmit=(transfer_executable false))"):
        assert site.text(run + relations, files_ready=True)


def test_a_system_program_is_judged_only_where_the_head_nodes_copy_would_be_sent():
    site = Site()
    assert site.text("(executable=/usr/bin/env)(platform=linux-arm64)", files_ready=True)
    assert "transfer_executable false" in site.refusal("(executable=/bin/sh)(platform=windows)", files_ready=True)


@pytest.mark.parametrize("in_view", [True, False])
@pytest.mark.parametrize(
    ("relations", "platforms"),
    [
        ("(platform=macos windows debian12)", {"debian12-x86_64"}),
        ("(condor_os=LINUX WINDOWS)", LINUX_X86),
        ("(condor_arch=aarch64 X86_64)", LINUX_X86),
    ],
)
def test_a_binary_goes_only_to_those_of_its_machines_that_can_run_it(executable, in_view, relations, platforms):
    site = Site()
    site.view = site.view if in_view else PoolView()
    assert platforms_reached(site, executable(ELF_X86_64) + relations) == platforms


def test_a_script_goes_anywhere_and_a_system_program_wherever_it_is_the_machines_own(executable):
    where = "(platform=macos linux-arm64 debian12)"
    assert "macos14-arm64" in platforms_reached(Site(), executable(b"#!/bin/sh\n") + where)
    assert platforms_reached(Site(), f"(executable=/usr/bin/env){where}") >= {"ubuntu24-arm64"}
    assert "macos14-arm64" not in platforms_reached(Site(), f"(executable=/usr/bin/env){where}")


@pytest.mark.parametrize("in_view", [True, False])
def test_a_script_with_windows_line_ends_is_refused_unless_it_may_go_to_windows(executable, in_view):
    site, script = Site(), executable(b"#!/bin/sh\r\ndate\r\n")
    site.view = site.view if in_view else PoolView()
    for relations in ("", "(platform=macos)"):
        assert "Windows line ends" in site.refusal(script + relations, files_ready=True)
    assert site.text(f"{script}(platform=windows)", files_ready=True)


def test_an_input_file_that_is_not_there_is_refused_once_staging_is_over(executable, tmp_path):
    request = executable(b"#!/bin/sh\n") + "(condorsubmit=(transfer_input_files '{}'))"
    missing = request.format(f"{tmp_path}/, {tmp_path}/gone")
    assert (
        Site().refusal(missing, files_ready=True) == f"transfer_input_files {tmp_path}/gone: No such file or directory"
    )
    assert Site().text(missing, files_ready=False)
    assert Site().text(request.format(f"{tmp_path}/program, https://localhost/a,"), files_ready=True)


def test_the_status_pages_globus_command_is_short_and_reaches_each_platform_with_its_own_program():
    summary = recorded_summary()
    for platform in summary.platforms:
        rsl = shlex.split(commands.CLIENTS["globus"].command(commands.on_platform(summary, summary, platform)))[-1]
        assert "condorsubmit" not in rsl
        assert platforms_reached(Site(), rsl.removeprefix("&")) == {platform.name}
        assert not Site().plan(rsl.removeprefix("&")).options.sends_executable


@pytest.mark.parametrize(
    "relations",
    [
        "(executable=/bin/sh)",
        "(executable=/bin/sh)(platform=any)",
        "(executable=/bin/sh)(platform=macos Windows10)",
        "(executable=/bin/sh)(platform=macos)(condorsubmit=(transfer_executable true))",
        "(executable=/bin/../opt/tool)(platform=macos)",
        "(executable=/usr/local/bin/tool)(platform=macos)",
        r"(executable=C:\tool.exe)(platform=windows linux)",
    ],
)
def test_any_other_program_is_the_head_nodes(relations):
    assert Site().plan(relations).options.sends_executable
