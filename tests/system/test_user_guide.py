"""Runs the examples of the user's pages, with the lab's names for theirs. Each must print what it says that it does."""

import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.lab import GRIDGATE, CentralCollector, Gateway, need_programs, succeeded, wait_until

DOCS = Path(__file__).parents[2] / "docs"
EXAMPLES = {
    f"{page}: {section.splitlines()[0]}": example
    for page in ("user-guide.md", "other-clients.md", "campaigns.md", "python.md", "drmaa.md", "http.md")
    for section in (DOCS / page).read_text().split("\n## ")
    for example in re.findall(r"```(sh|python)\n(.*?)```", section, re.DOTALL)
}


@pytest.fixture(scope="module")
def outcomes(credentials, pool, tmp_path_factory):
    """The first example sets a newcomer up. The others then run together, each in a folder of its own."""
    need_programs("globus-job-run", "arcsub", "curl")
    alice, home = credentials.alice, tmp_path_factory.mktemp("home")
    (home / ".globus").mkdir()
    shutil.copy(alice.cert, home / ".globus/usercert.pem")
    shutil.copy(alice.key, home / ".globus/userkey.pem")
    with CentralCollector() as central:
        info = {"software": {"matlab": "MATLAB_VERSION"}, "central_collectors": [central.collector]}
        with Gateway(credentials, pool, {"info": info}) as site:
            wait_until(lambda: "windows10" in str(central.ads("condor_status", "-any")), "the site's ads")
            swaps = {
                "https://ce.example.org:8443": site.url,
                "ce.example.org/": f"localhost:{site.gram_port}/",
                "grid.example.org": central.collector,
            }
            environment = alice.environment | {
                "HOME": str(home),
                "XDG_CONFIG_HOME": "",
                "X509_USER_PROXY": str(home / "proxy"),
            }
            environment |= {"PATH": f"{GRIDGATE.parent}:{environment['PATH']}", "GRIDGATE_CE": site.url}

            def run(example):
                language, text = example
                for theirs, ours in swaps.items():
                    text = text.replace(theirs, ours)
                command = ["sh", "-ec", text] if language == "sh" else [sys.executable, "-c", text]
                options = {"cwd": tempfile.mkdtemp(dir=home), "env": environment, "stdin": subprocess.DEVNULL}
                return subprocess.run(command, capture_output=True, text=True, timeout=100, **options)

            first, *others = EXAMPLES.values()
            with ThreadPoolExecutor(len(others)) as threads:
                return dict(zip(EXAMPLES, [succeeded(run(first)), *threads.map(run, others)], strict=True))


@pytest.mark.parametrize("title", EXAMPLES)
def test_an_example_prints_what_it_says(outcomes, title):
    done, promised = succeeded(outcomes[title]), re.findall(r"# prints: (.*)", EXAMPLES[title][1])
    assert promised
    assert [each for each in promised if each not in done.stdout] == [], done.stdout + done.stderr
