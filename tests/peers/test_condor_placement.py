"""Which machine of the mixed pool runs a job, and what the job finds there. The jobs of a fixture run side by side."""

import json
import os
import shutil
import ssl
import struct
from dataclasses import replace
from urllib.request import urlopen

import pytest

from tests.lab import MACHINES, Gateway, GramClient, Pool, need_programs, shared_folder, succeeded
from tests.lab.needs import IS_ROOT
from tests.lab.pool_user import WHERE, PoolUser, quoted, write_script

HOME = {"linux-a", "linux-big"}
PLATFORMS = {
    "debian12-x86_64": {"linux-a", "linux-far"},
    "almalinux9-x86_64": {"linux-big"},
    "ubuntu24-arm64": {"linux-arm"},
    "macos14-arm64": {"mac"},
    "windowsxp-i386": {"winxp"},
    "windows10-x86_64": {"win10"},
}
WINNT51 = r"""( condorsubmit = (universe vanilla)(requirements
'OpSys==\"WINNT51\" && Arch==\"INTEL\"')(should_transfer_files
YES)(when_to_transfer_output ON_EXIT) )"""
FAR = """(condorsubmit=(requirements 'Machine == "linux-far.example"'))"""
PLACES = {
    "": HOME,
    FAR: {"linux-far"},
    """(condorsubmit=(requirements 'FileSystemDomain == "far.example"'))""": {"linux-far"},
    """(condorsubmit=(requirements 'FileSystemDomain != "site.example"')(should_transfer_files YES))""": {"linux-far"},
    "(condor_os=OSX)": {"mac"},
    """(condorsubmit=(requirements 'Arch == "aarch64"'))""": {"linux-arm"},
    """(condorsubmit=(requirements 'OpSys == "macOS"'))""": {"mac"},
    # The fastest machine is the Mac, and the slowest of the head node's kind is in another domain.
    "(condorsubmit=(requirements 'Mips > 25200'))": {"linux-big"},
    "(condorsubmit=(should_transfer_files YES))": {"linux-far"},  # HTCondor fills the smallest slots first
    "(condor_os=WINDOWS SOLARIS)": {"win10"},
    "(condor_arch=ppc64le aarch64)": {"linux-arm"},
    "(condor_os=WINNT51 WINDOWS)(condor_arch=INTEL)": {"winxp"},
    "(platform=linux-arm64)": {"linux-arm"},
    "(platform=Windows10)": {"win10"},
    "(platform=macos14-arm64)": {"mac"},
    """(platform=windows macos)(condorsubmit=(requirements 'OpSys == "macOS"'))""": {"mac"},
    '(software="matlab>=9.10")': {"linux-a"},
    '(platform=linux macos)(software="matlab<9.10")': {"mac"},
    "(gpus=1)": {"linux-big"},
}
AWKWARD = [
    "$(HOME)",
    "$$(OpSys)",
    "$ENV(PATH)",
    "$$([1+1])",
    'it\'s "so"',
    "two\nqueue 5\nlines",
    "é漢",
    "a\\",
    " ",
    "",
]


@pytest.fixture(scope="module")
def user(credentials):
    settings = {"info": {"software": {"matlab": "MATLAB_VERSION"}}}
    with Pool() as pool, Gateway(credentials, pool, settings) as gateway, shared_folder("work", mode=0o777) as folder:
        yield PoolUser(GramClient(credentials.alice, gateway), folder)


@pytest.fixture(scope="module")
def placed(user):
    # Those that want linux-far go first, while it has room.
    return {
        relations: user.submit(relations)
        for relations in sorted(PLACES, key=lambda each: ("linux-far" not in PLACES[each], "requirements" in each))
    }


@pytest.mark.parametrize("relations", PLACES)
def test_a_job_runs_where_its_request_says(placed, relations):
    assert placed[relations].machine() in PLACES[relations]


def test_nothing_of_the_head_node_is_left_in_the_requirements_of_a_job_for_another_system(placed):
    job = placed["""(condorsubmit=(requirements 'OpSys == "macOS"'))"""]
    final = job.reach("done")["requirements"]
    assert '"macOS"' in final
    assert not any(word in final for word in ("X86_64", "LINUX", "site.example"))


def test_the_windows_text_as_it_is_passed_around_brings_its_output_back(user):
    script = write_script(user.new_folder() / "job", WHERE)
    assert user.gram.output(f"&(executable={script}){WINNT51}", service="condor") == "winxp\n"


def test_every_published_recipe_lands_on_its_platform(user, credentials):
    tls = ssl.create_default_context(capath=credentials.ca_dir)
    with urlopen(f"{user.gram.server.url}/info/summary.json", context=tls) as response:
        recipes = {platform["name"]: platform["recipe"] for platform in json.load(response)["platforms"]}
    assert recipes.keys() == PLATFORMS.keys()
    jobs = {name: user.submit(recipe) for name, recipe in recipes.items()}
    for name, job in jobs.items():
        assert job.machine() in PLATFORMS[name]


@pytest.mark.parametrize("odd", ["$(x) $$(OpSys) $ENV(HOME) 'é\" a;c\nd", "a=b, 'é'  #c"])
def test_arguments_environment_and_paths_reach_the_job_as_typed_at_home_and_away(user, odd):
    script = """printf '%s|' "$@" "$TEXT"; cat; echo complaint >&2"""
    files = {"executable": "job", "stdin": "in", "stdout": "out", "stderr": "err"}
    relations = (
        f"(arguments={' '.join(map(quoted, AWKWARD))})(environment=(TEXT {quoted(''.join(AWKWARD))}))"
    ) + "".join(f"({attribute}={quoted(f'{name} {odd}')})" for attribute, name in files.items())
    jobs = []
    for where in ("", "(platform=macos)", "(platform=almalinux9)", "(platform=windowsxp)"):
        folder = user.new_folder() / odd
        folder.mkdir()
        folder.chmod(0o777)
        write_script(folder / f"job {odd}", script)
        (folder / f"in {odd}").write_text("input")
        jobs.append(user.submit_request(f"&(directory={quoted(folder)}){relations}{where}", folder))
    for job in jobs:
        job.reach("done")
        assert (job.folder / f"out {odd}").read_text() == "|".join([*AWKWARD, "".join(AWKWARD), "input"])
        assert (job.folder / f"err {odd}").read_text() == "complaint\n"


def test_the_head_nodes_paths_are_given_only_to_a_job_that_shares_its_files(user, alice):
    script = 'tr "\\0" "\\n" </proc/$$/environ; echo "PROXY=$(grep -c BEGIN "$X509_USER_PROXY")"; echo "HERE=$PWD"'
    places = ("", "(platform=almalinux)", "(platform=macos)", FAR)
    jobs = [user.submit(f"(environment=(MINE yes)){where}", script) for where in places]
    seen = [dict(line.partition("=")[::2] for line in job.output().splitlines()) for job in jobs]
    for job, variables in zip(jobs[:2], seen[:2], strict=True):
        assert (variables["HOME"], variables["PATH"]) == (str(alice.home), "/usr/local/bin:/usr/bin:/bin")
        assert variables["HERE"] == str(job.folder)
    for variables in seen[2:]:
        assert not {"LD_LIBRARY_PATH", "X509_CERT_DIR", "GLOBUS_LOCATION"} & variables.keys()
        assert variables["PATH"] == "/usr/local/bin:/usr/bin:/bin"
        if IS_ROOT:  # Any other user's pool is installed in that home, and runs all jobs in that account.
            assert not any(str(alice.home) in value for value in variables.values())
        assert os.path.dirname(variables["X509_USER_PROXY"]) == variables["HERE"] == variables["_CONDOR_SCRATCH_DIR"]
    assert all(variables["MINE"] == "yes" and int(variables["PROXY"]) >= 3 for variables in seen)


def test_staged_files_reach_a_machine_in_another_domain_and_results_come_back(user):
    client, folder = user.new_folder(), user.new_folder()
    (folder / "data").mkdir()
    (folder / "data").chmod(0o777)
    (folder / "data/private").touch()
    (client / "a").write_text("one ")
    (client / "b").write_text("two ")
    script = f"mkdir made; cat a data/b >top; (ls data; {WHERE}) >made/below"
    staging = (
        f"(rsl_substitution=(C $(GLOBUSRUN_GASS_URL){client}))(file_stage_in=($(C)/a a)($(C)/b data/b))"
        "(file_stage_out=(top $(C)/top)(made/below $(C)/below))(platform=windows10)"
    )
    succeeded(user.gram.globusrun("-s", user.request(staging, script, folder), service="condor"))
    assert (client / "top").read_text() == "one two "
    assert (client / "below").read_text() == "b\nwin10\n"


def test_a_job_away_from_home_that_lacks_a_declared_output_fails_at_once(user):
    job = user.submit("(platform=macos)(file_stage_out=(results/missing /dev/null))")
    job.reach("failed", why="results/missing: No such file")
    listed = user.submit("(platform=macos)(condorsubmit=(transfer_output_files absent))")
    assert "absent" in listed.reach("failed", why="an output is missing")["why"]


def test_a_platform_that_contradicts_the_requirements_is_refused(user):
    contradiction = """(condorsubmit=(requirements 'OpSys == "macOS"'))"""
    for relation in ("(platform=windows)", "(condor_os=LINUX)"):
        assert "no machine in the pool can run this job" in user.refusal(relation + contradiction)


def test_a_program_can_be_built_on_its_target_or_be_the_machines_own(user):
    folder = user.new_folder()
    (folder / "main.c").write_text("source")
    build = user.submit("(platform=macos)(condorsubmit=(transfer_input_files main.c))", "cp main.c built", folder)
    own = user.submit("(executable=/bin/echo)(arguments=hi)(platform=macos)")
    build.reach("done")
    assert ((folder / "built").read_text(), own.output()) == ("source", "hi\n")


def test_cores_memory_and_copies_are_what_the_request_asks(user):
    script = """sed -n 's/^\\(Cpus\\|Memory\\) = //p' "$_CONDOR_MACHINE_AD" | xargs"""
    sized = user.submit("(xcount=3)(min_memory=1024)", script)
    whole = user.submit("(platform=macos)(whole_machine=yes)", script)
    copies = user.submit("(count=3)", 'sed -n "s/^ProcId = //p" "$_CONDOR_JOB_AD"')
    failing, killed = user.submit(script="exit 3"), user.submit(script="kill -9 $$")
    assert (sized.output(), whole.output(), copies.output()) == ("3 1024\n", "4 8192\n", "0\n1\n2\n")
    assert failing.reach("done")["exit_code"] == 3
    killed.reach("failed", why="signal 9")


@pytest.mark.parametrize(
    ("relations", "words"),
    [
        ("(min_memory=1048576)", "asking for 1,024 GiB excludes 7 machines"),
        ("(xcount=9)", "nearest on offer has 8 cores"),
        ("(platform=windows)(min_memory=9000)", "(platform=windows10-x86_64)"),
        ("(platform=windos)", "did you mean windows?"),
        ("(condorsubmit=(requirements 'OpSys = = 1'))", "condorsubmit requirements"),
        ("(executable=/usr/bin/env)(platform=macos)", "built for linux on"),
        ("(job_type=mpi)(count=13)", "room for at most 12"),
        ("(condorsubmit=(universe pvm))", "use (job_type=mpi)"),
        ("(condorsubmit=(container_image docker://alpine))", "No machine offers the container universe"),
    ],
)
def test_a_job_that_could_never_run_is_refused_at_once_with_the_reason(user, relations, words):
    assert words in user.refusal(relations)


def test_a_binary_keeps_off_the_machines_that_cannot_run_it(user):
    folder = user.new_folder()
    shutil.copy("/bin/sh", folder / "shell")
    job = user.submit("(executable=shell)(stdin=job)(platform=macos windows almalinux9)", folder=folder)
    assert job.machine() == "linux-big"


def test_an_executable_that_cannot_be_started_fails_at_once_with_the_reason(user):
    jobs = []
    for text, where in (("\0not a program\n", ""), ("#!/no/such/shell\n", "(platform=macos)")):
        folder = user.new_folder()
        write_script(folder / "program", "").write_text(text)
        jobs.append(user.submit(f"(executable=program){where}", folder=folder))
    for job, reason in zip(jobs, ("Failed to execute", "the interpreter that it names, is missing"), strict=True):
        assert reason in job.reach("failed", why="the executable cannot be started")["why"]


def test_a_staged_executable_is_judged_once_it_has_arrived(user):
    program = user.new_folder() / "program"
    program.write_bytes(struct.pack("<II", 0xFEEDFACF, 0x0100000C).ljust(64, b"\0"))
    result = user.gram.globusrun("-s", f"&(executable=$(GLOBUSRUN_GASS_URL){program})", service="condor")
    assert result.returncode == 72
    assert "built for macos on arm64" in result.stdout + result.stderr
    assert "(platform=macos14-arm64)" in result.stdout + result.stderr


def test_a_java_job_runs_on_the_machine_that_has_java(user):
    need_programs("java")
    folder = user.new_folder()
    source = 'public class Hello { public static void main(String[] a) { System.out.println("hello " + a[0]); } }'
    (folder / "Hello.java").write_text(source)
    # A runtime without javac still has the compiler's module.
    compiler = [shutil.which("java"), "-m", "jdk.compiler/com.sun.tools.javac.Main"]
    succeeded(user.gram.user.run(*compiler, folder / "Hello.java"))
    job = user.submit("(executable=Hello.class)(arguments=Hello pool)(condorsubmit=(universe java))", folder=folder)
    assert job.output() == "hello pool\n"
    assert job.show()["host"] == "linux-a.example"


def test_the_nodes_of_a_parallel_job_run_together_and_it_ends_as_the_worst_does(start, credentials, workdir):
    # HTCondor may keep a parallel job's slots long after it has ended, so this one has a pool to itself.
    # Its slots are static: under load HTCondor can lose its claim to a dynamic slot, and the job then never starts.
    machines = [replace(MACHINES[name], settings={"SLOT_TYPE_1_PARTITIONABLE": "false"}) for name in sorted(HOME)]
    gateway = start(Gateway(credentials, start(Pool(machines))))
    user = PoolUser(GramClient(credentials.alice, gateway), workdir)
    meet = f"touch {workdir}/$_CONDOR_PROCNO; until [ -e {workdir}/0 -a -e {workdir}/1 ]; do sleep 0.1; done"
    script = f"{meet}; echo $_CONDOR_PROCNO of $_CONDOR_NPROCS on $({WHERE}); exit $((3 * _CONDOR_PROCNO))"
    # Each of the two machines has room for one node.
    job = user.submit("(job_type=mpi)(count=2)(xcount=4)(min_memory=9000)", script)
    nodes = [line.split(" on ") for line in job.output().splitlines()]
    assert [node for node, _ in nodes] == ["0 of 2", "1 of 2"]
    assert {machine for _, machine in nodes} == HOME
    assert (job.show()["host"], job.show()["exit_code"]) == (f"{nodes[0][1]}.example", 3)


@pytest.mark.parametrize("universe", ["local", "scheduler"])
def test_the_head_nodes_universes_run_as_fork_jobs(user, universe):
    job = user.submit(f"(condorsubmit=(universe {universe}))", 'echo "[$_CONDOR_JOB_AD]"')
    assert job.output() == "[]\n"
    assert job.show()["queue"] == "fork"
