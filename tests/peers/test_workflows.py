"""Runs the recipes in docs/workflows.md as they are written, with real Snakemake and DAGMan."""

import re
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import gateway.drmaa as drmaa
from tests.lab import GRIDGATE, Pool, shared_folder, succeeded
from tests.lab.needs import need_root
from tests.lab.snakemake import snakemake_environment

PAGE = (Path(__file__).parents[2] / "docs/workflows.md").read_text()
RECIPES = {
    section.splitlines()[0]: "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
    for section in PAGE.split("\n## ")[1:]
}
THROUGH_DRMAA = f"""
printf 'rule slot:\\n  output: "slot"\\n  shell: "echo $_CONDOR_SLOT > slot"\\n' > Snakefile
{re.search(r"PYTHONPATH=.*", PAGE)[0]} --drmaa-log-dir logs --seconds-between-status-checks 1
"""
pytestmark = pytest.mark.timeout(200)


@pytest.fixture(scope="module")
def laptop(credentials, gateway):
    """Runs a script with Alice's proxy, for a researcher who has a schedd, in a folder that is closed to others."""
    need_root("a second account")
    programs = f"{GRIDGATE.parent}:{snakemake_environment()}/bin"
    with shared_folder("laptop") as top, Pool([], ["COLLECTOR", "SCHEDD"]) as schedd:

        def run(name, script, account="gridbob"):
            (home := top / name).mkdir(0o700)
            for path in (home, shutil.copy(credentials.alice.proxy, home / "proxy")):
                shutil.chown(path, account)
            environment = {
                "HOME": str(home),
                "PATH": f"{programs}:{schedd.release}/bin:/usr/bin:/bin",
                "CONDOR_CONFIG": str(schedd.config),
                "GRIDGATE_CE": gateway.url,
                "X509_USER_PROXY": str(home / "proxy"),
                "X509_CERT_DIR": str(credentials.ca_dir),
            }
            options = {"cwd": home, "env": environment, "user": account, "group": account, "extra_groups": []}
            return succeeded(credentials.alice.run("sh", "-ec", script, timeout=150, **options)), home

        yield run


@pytest.fixture(scope="module")
def outcomes(laptop, credentials):
    """The recipes mostly wait, so they run together."""
    with ThreadPoolExecutor(len(RECIPES) + 1) as threads:
        futures = {title: threads.submit(laptop, title, script) for title, script in RECIPES.items()}
        return futures | {"DRMAA": threads.submit(laptop, "DRMAA", THROUGH_DRMAA, credentials.alice.account)}


@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_prints_what_it_says(outcomes, title):
    (done, _), promised = outcomes[title].result(), re.findall(r"# prints: (.*)", RECIPES[title])
    assert promised
    assert [each for each in promised if each not in done.stdout] == [], done.stdout + done.stderr


def test_snakemake_reruns_only_the_rule_that_failed(outcomes):
    done, _ = outcomes["Snakemake"].result()
    assert sorted(re.findall(r"wildcards: name=(.)", done.stderr)) == ["a", "b", "b"]


def test_dagman_reruns_only_the_node_that_failed(outcomes):
    _, home = outcomes["DAGMan"].result()
    log = (home / "words.dag.dagman.out").read_text()
    assert re.findall(r"Submitting HTCondor Node (\w+)", log) == ["sort", "find", "find"]


def test_snakemakes_drmaa_executor_runs_a_rule_in_the_pool(outcomes):
    _, home = outcomes["DRMAA"].result()
    assert (home / "slot").read_text().startswith("slot")
    assert len(list(home.glob("logs/snakejob.slot.*"))) == 2


def test_every_public_name_of_pypis_drmaa_is_here_and_constants_are_equal():
    (package,) = snakemake_environment().glob("lib/*/site-packages/drmaa")
    public = re.findall(r"'(\w+)'", (package / "__init__.py").read_text().partition("__all__")[2])
    assert "Session" in public
    assert [name for name in public if not hasattr(drmaa, name)] == []
    theirs = runpy.run_path(package / "const.py")
    constants = {name: theirs[name] for name in public if name.isupper()}
    assert {name: getattr(drmaa, name) for name in constants} == constants
    assert [drmaa.job_state(code) for code in theirs["_JOB_PS"]] == list(theirs["_JOB_PS"].values())
    assert [drmaa.control_action_to_string(code) for code in range(5)] == theirs["_JOB_CONTROL"]
