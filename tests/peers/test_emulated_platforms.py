"""Real Windows programs under Wine, and real Arm programs under QEMU, sent through the gateway."""

import pytest

from tests.lab import GRIDGATE, MACHINES, Gateway, GramClient, Pool, shared_folder
from tests.lab.pool_user import PoolUser
from tests.lab.programs import build

WINDOWS_XP = """(condorsubmit=(requirements 'OpSys == "WINNT51" && Arch == "INTEL"'))"""
COPY = r"""
#include <stdio.h>
int main(int argc, char **argv) {
    FILE *from = fopen(argv[1], "rb"), *to = fopen(argv[2], "wb");
    for (int byte; (byte = getc(from)) != EOF;) putc(byte, to);
    fputs("copied", stderr);
    return 3;
}
"""


@pytest.fixture(scope="module")
def user(credentials):
    machines = [MACHINES[name] for name in ("linux-a", "linux-arm", "winxp", "win10")]
    with (
        Pool(machines, emulate=True) as pool,
        Gateway(credentials, pool) as gateway,
        shared_folder("work", mode=0o777) as folder,
    ):
        yield PoolUser(GramClient(credentials.alice, gateway), folder)


def test_globusrun_sends_a_32_bit_program_to_windows_xp(user, tmp_path):
    program = build("windows32", tmp_path / "hello.exe")
    request = f'&(executable=$(GLOBUSRUN_GASS_URL){program})(arguments="two words"){WINDOWS_XP}'
    assert user.gram.output(request, service="condor").splitlines() == ["windows", "two words"]


@pytest.mark.parametrize(("target", "platform"), [("windows", "windows"), ("arm", "linux-arm64")])
def test_run_brings_back_a_programs_file_stderr_and_exit_code(user, alice, tmp_path, target, platform):
    build(target, tmp_path / "copy.exe", COPY)
    data = bytes(range(256)) + b"\r\n"
    (tmp_path / "in.dat").write_bytes(data)
    options = ["--ce", user.gram.server.url, "--platform", platform, "-i", "in.dat", "-o", "out.dat"]
    done = alice.run(GRIDGATE, "run", *options, "--", "./copy.exe", "in.dat", "out.dat", cwd=tmp_path)
    assert done.returncode == 3, done.stderr
    assert "copied" in done.stderr
    assert (tmp_path / "out.dat").read_bytes() == data


def test_an_arm_program_that_may_go_anywhere_goes_to_the_arm_machine(user):
    folder = user.new_folder()
    build("arm", folder / "hello")
    job = user.submit("(executable=hello)(platform=linux windows linux-arm64)", folder=folder)
    assert job.output() == "arm\n"
    assert job.show()["host"] == "linux-arm.example"


@pytest.mark.parametrize(
    ("target", "relations", "built_for", "advice"),
    [
        ("windows", "", "windows on x86_64", "windows10-x86_64"),
        ("windows", WINDOWS_XP, "windows on x86_64", "windows10-x86_64"),
        ("arm", "", "linux on arm64", "ubuntu24-arm64"),
        ("arm", "(platform=windows)", "linux on arm64", "ubuntu24-arm64"),
    ],
)
def test_a_program_for_another_platform_is_refused_with_the_one_that_fits(user, target, relations, built_for, advice):
    program = build(target, user.new_folder() / "hello.exe")
    refusal = user.refusal(f"(executable={program}){relations}")
    assert f"built for {built_for}" in refusal
    assert f"(platform={advice})" in refusal
