"""Submit files of the kinds that people write, from the command line to their results in a real pool."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.lab import GRIDGATE, Gateway, need_root, shared_folder, succeeded, wait_until
from tests.lab.file_server import FileServer
from tests.lab.plugins import plugin_config

CASES = Path(__file__).with_name("submit_files")
REPORT = """#!/bin/sh
echo "arguments: $*"; env; cat "$_CONDOR_JOB_AD"; ls
"""


@pytest.fixture(scope="module")
def site(credentials, pool):
    need_root("the account gridalice, which a file names")
    with shared_folder("plugins") as folder:
        settings = {"config": plugin_config(folder, pool), "accounting_groups": {"physics": ["gridalice"]}}
        with Gateway(credentials, pool, {"condor": settings}) as gateway:
            yield gateway


@pytest.fixture
def gridgate(alice, site, tmp_path):
    shutil.copytree(CASES, tmp_path, dirs_exist_ok=True)
    (tmp_path / "h.sh").write_text(REPORT)
    needed = {name: value for name, value in alice.environment.items() if name.startswith(("X509_", "XDG_", "HOME"))}
    environment = needed | {"GRIDGATE_CE": site.url, "COLOUR": "dark red", "MY_TOKEN": "hidden"}
    return lambda *words, **more: alice.run(GRIDGATE, *words, env=environment, cwd=tmp_path, **more)


def test_each_job_gets_what_its_file_asks_for(gridgate, start, tmp_path):
    web = start(FileServer())
    web.files["/a/b.zip"] = b"zip"

    def run(case):
        text = (CASES / f"{case}.sub").read_text().replace("osdf://data.example", web.url.replace("http", "osdf"))
        return succeeded(gridgate("run", "-f", "-", input=f"output = {case}.$(Process)\n{text}")).stderr

    shown = {
        "getenv.0": "COLOUR=dark red",
        "group-user.0": 'AccountingGroup = "physics.gridalice"',
        "growing-memory.0": "RequestMemory = 512",
        "int-function.1": "arguments: 01\n",
        "osdf.0": "\nb.zip\n",
        "proxy.0": "X509_USER_PROXY=",
    }
    with ThreadPoolExecutor(4) as threads:
        told = "".join(threads.map(run, ["path-function", *(Path(name).stem for name in shown)]))
    for name, text in (shown | {"h.out": "arguments: \n"}).items():
        assert text in (tmp_path / name).read_text(), name
    assert "hidden" not in (tmp_path / "getenv.0").read_text()
    assert "line 3: getenv: the job gets COLOUR from here" in told
    assert "line 3: request_memory: the job asks for 512" in told


def test_each_task_runs_its_platforms_build_with_the_inputs_of_its_own_folder(gridgate, tmp_path):
    for build in ("LINUX.aarch64", "macOS.arm64"):
        (tmp_path / f"sim.{build}").write_text(f'#!/bin/sh\necho {build} "$@" $(cat own) $(cat) sim.* > result\n')
    for number in range(3):
        (tmp_path / f"run{number}").mkdir()
        (tmp_path / f"run{number}/own").write_text(f"own{number}")
        (tmp_path / f"run{number}/typed").write_text(f"typed{number}")
    text = (
        "executable = sim.$$(OpSys).$$(Arch)\narguments = $$(OpSys).$$(Arch) $(word)\ninitialdir = run$(Process)\n"
        "transfer_input_files = own\ninput = typed\nlog = log\nmax_materialize = 2\nqueue word in a b c\n"
    )
    succeeded(gridgate("run", "-f", "-", input=text))
    for number, word in enumerate("abc"):
        build, *rest = (tmp_path / f"run{number}/result").read_text().split()
        assert rest == [build, word, f"own{number}", f"typed{number}", f"sim.{build}"]
        assert f".{number:03}.000) " in (tmp_path / f"run{number}/log").read_text()


@pytest.mark.parametrize(
    ("case", "deciding"), [("why-blames-disk", "HAS_WIDGET == true"), ("why-says-busy", 'Machine == "elsewhere')]
)
def test_why_names_the_line_that_no_machine_satisfies(gridgate, case, deciding):
    job = succeeded(gridgate("submit", "-f", f"{case}.sub")).stdout.strip()
    expected = f"no machine in the pool can run this job: the requirement {deciding}"
    wait_until(lambda: expected in gridgate("why", job).stdout, "the reason")
    succeeded(gridgate("cancel", job))


def test_a_job_with_only_an_image_is_refused_only_because_the_pool_has_no_docker(gridgate):
    assert "No machine offers the docker universe" in gridgate("submit", "-f", "image-only.sub").stderr


def test_what_the_site_refuses_is_named_with_its_line(gridgate):
    done = gridgate("submit", "-f", "-", input="executable = h.sh\n\nCron_Minute = 5\nqueue 2\n")
    assert "line 3: Cron_Minute: not a submit command that this site allows" in done.stderr
