import json
import os
import subprocess
import sys

import psutil
import pytest

from jobmanagers.fork import supervisor


@pytest.mark.parametrize("attempt", range(5))
def test_not_even_the_first_job_is_ever_a_descendant_of_its_agent(tmp_path, attempt):
    files = {"control": f"{tmp_path}/control", "record": f"{tmp_path}/record", "directory": "/"}
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], os.devnull)
    limits = dict.fromkeys(["wall_time", "cpu_time", "memory"])
    order = supervisor.JobSpec(id="first", argv=["/bin/true"], environment={}, count=1, **files, **streams, **limits)
    command = [sys.executable, "-I", "-S", supervisor.__file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as spawner:
        print(json.dumps(order), file=spawner.stdin)
        assert spawner.stdout.readline() == "first\n"
        assert psutil.Process(spawner.pid).children() == []
