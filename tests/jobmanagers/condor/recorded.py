"""A site with the recorded mixed pool, which checks and renders requests written in RSL."""

import htcondor2
import pytest

from gateway.cli.commands.rsl import example_request
from gateway.config import Config
from gateway.languages.rsl.parser import parse
from jobmanagers.condor.admission import Admission
from jobmanagers.condor.options.commands import absorb
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.condor.submit.description import submit_description
from jobmanagers.faults import JobError
from jobmanagers.pool_view import PoolMemory
from tests.infoprovider.ads import HEAD, MATLAB, NOW, recorded_summary

HOME = {"linux-a", "linux-big"}
_NAMES = {
    ("debian12-x86_64", "site.example"): "linux-a",
    ("almalinux9-x86_64", "site.example"): "linux-big",
    ("debian12-x86_64", "far.example"): "linux-far",
    ("ubuntu24-arm64", "site.example"): "linux-arm",
    ("macos14-arm64", "mac.example"): "mac",
    ("windowsxp-i386", "winxp.example"): "winxp",
    ("windows10-x86_64", "win10.example"): "win10",
}


def job(relations):
    executable = "" if "(executable=" in relations else "(executable=job)"
    return absorb(example_request(parse(f"&{executable}(directory=/tmp){relations}"), Config()).description)


class Site:
    def __init__(self, summary=None, **settings):
        self.view = PoolMemory(0).view(summary or recorded_summary())
        self.admission = Admission(CondorSettings(**settings), MATLAB, HEAD, "alice", lambda: self.view)

    def plan(self, relations):
        return self.admission.analyse(job(relations))[0]

    def machines(self, relations):
        suitable = self.admission.analyse(job(relations))[1].suitable
        return {_NAMES[each.platform.name, each.attributes["FileSystemDomain"]] for each in suitable}

    def text(self, relations, now=NOW, files_ready=False):
        described = job(relations)
        plan = self.admission.check(described, now, files_ready=files_ready)
        return submit_description("id", described, plan, "/tmp/log")

    def lines(self, relations, **options):
        """The submit description, as HTCondor reads it."""
        return htcondor2.Submit(self.text(relations, **options))

    def refusal(self, relations, files_ready=False):
        """Every refusal must come from the check, and none from rendering."""
        with pytest.raises(JobError) as refused:
            self.admission.check(job(relations), NOW, files_ready=files_ready)
        return str(refused.value)

    def why(self, relations):
        return self.admission.explain(job(relations)).text()
