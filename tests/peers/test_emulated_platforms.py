"""Real Windows programs under Wine, and real Arm programs under QEMU, sent through the gateway."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from jobmanagers.binaries import read_binary
from tests.lab import GRIDGATE, MACHINES, Gateway, GramClient, Pool, shared_folder, succeeded, wait_until
from tests.lab.pasting import Shell, shown_commands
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
# Writes its task's number, its input and what it was built for. The last tasks wait for the file GO_ON.
SIMULATION = r"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#if defined _WIN64
#define BUILT "win64"
#elif defined _WIN32
#define BUILT "win32"
#elif defined __aarch64__
#define BUILT "arm"
#else
#define BUILT "x86"
#endif
int main(int argc, char **argv) {
    char name[99], word[99];
    while (atoi(argv[1]) > 15 && access("GO_ON", F_OK)) usleep(100000);
    sprintf(name, "out/%s.txt", argv[1]);
    fscanf(fopen("ref.dat", "r"), "%98s", word);
    return fprintf(fopen(name, "w"), "%s %s " BUILT, argv[1], word) < 0;
}
"""
BUILDS = {
    "debian12-x86_64": "linux on x86_64",
    "ubuntu24-arm64": "linux on arm64",
    "windows10-x86_64": "windows on x86_64",
    "windowsxp-i386": "windows on i386",
}
WORDS = {"linux-a.example": "x86", "linux-arm.example": "arm", "win10.example": "win64", "winxp.example": "win32"}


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


def test_the_status_pages_commands_work_when_pasted(user, alice, tmp_path):
    cards = ("platform-windows10-x86_64", "platform-ubuntu24-arm64", "head-node")
    places = [(client, card) for client in ("gridgate", "globus", "arc") for card in cards]

    def output(client, card):
        command = shown_commands(user.gram.server, client)[card]
        return Shell(alice, tmp_path / f"{client}-{card}").output_of(command).strip().lower()

    with ThreadPoolExecutor(len(places)) as threads:
        outputs = list(threads.map(output, *zip(*places, strict=True)))
    name = socket.gethostname().lower()
    assert all(each and name.startswith(each) for each in outputs), outputs  # Windows shortens a long name.
    hosts = [each.get("host") for each in user.gram.server.events("job.ended")[-len(places) :]]
    assert hosts.count("win10.example") == hosts.count("linux-arm.example") == 3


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


@pytest.fixture
def options(user, alice, tmp_path):
    environment = {"GRIDGATE_CE": user.gram.server.url, "XDG_STATE_HOME": str(tmp_path / "state")}
    return {"env": alice.environment | environment, "cwd": tmp_path}


def test_a_program_for_another_platform_is_sent_there_by_the_client(alice, options, tmp_path):
    build("arm", tmp_path / "hello")
    done = succeeded(alice.run(GRIDGATE, "run", "./hello", **options))
    assert done.stdout == "arm\n"
    assert "hello is built for linux on arm64, so it goes to ubuntu24-arm64" in done.stderr


def test_a_campaign_is_two_commands_and_survives_the_death_of_the_gateway_and_of_the_client(
    user, alice, options, tmp_path
):
    site, go_on = user.gram.server, user.new_folder() / "go-on"
    (tmp_path / "sim.c").write_text(SIMULATION.replace("GO_ON", str(go_on)))
    (tmp_path / "ref.dat").write_text("reference")
    each = "run --each-platform -i sim.c -o sim.{platform} -- cc sim.c -o sim.{platform}"
    succeeded(alice.run(GRIDGATE, *each.split(), **options))
    assert {path.name[4:]: str(read_binary(path)) for path in tmp_path.glob("sim.*-*")} == BUILDS

    sweep = "run --array 1-20 -i ref.dat -o out/{task}.txt -- ./sim.{platform} {task}"
    with alice.start(GRIDGATE, *sweep.split(), **options) as run:
        job = run.stderr.readline().split()[2]
        wait_until(lambda: any(tmp_path.glob("out/*.txt")), "a first result")
        site.kill()
        site.start()
        wait_until(lambda: len(list(tmp_path.glob("out/*.txt"))) == 15, "the results of all tasks that do not wait")
        run.kill()
    go_on.touch()
    succeeded(alice.run(GRIDGATE, "attach", job, **options))

    history = site.pool.ads("condor_history", "-constraint", f'GridgateArrayId == "{job}"')
    ran_on = {ad["ProcId"] + 1: ad["LastRemoteHost"].rpartition("@")[2] for ad in history if ad["NumJobStarts"] == 1}
    results = {int(path.stem): path.read_text() for path in (tmp_path / "out").iterdir()}
    assert results == {task: f"{task} reference {WORDS[host]}" for task, host in ran_on.items()}
    assert (len(history), len(results)) == (20, 20)
    assert len(set(ran_on.values())) > 1  # The faster machines may take all tasks before the slowest gets one.
