"""Dumps a store of the present version, with jobs in many states. Run it once for each new version:

tests/lab/enter python -m tests.gateway.server.jobs.stores.record
"""

import re
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.lab import MACHINES, Credentials, Gateway, Pool, shared_folder, shell
from tests.lab.gram_wire import GramWire, State
from tests.lab.rest import Rest


def fill(gateway, user):
    wire = GramWire(user, gateway)
    wire.await_state(wire.submit(shell("exit 3"), "condor"), State.DONE)
    wire.await_state(wire.submit(shell("kill -9 $$")), State.FAILED)
    wire.await_state(wire.submit(shell("true") + "(condorsubmit=(hold true))", "condor"), State.SUSPENDED)
    files = "(file_stage_in=(/in in))(file_stage_out=(out /out))(stdout=x-gass-cache://out tag)(scratch_dir=.)"
    wire.submit(f"{shell('true')}{files}(two_phase=600)(max_wall_time=5)", callback="https://localhost:1/")
    with Rest(gateway, user) as rest:
        rest.try_submit("&(executable=run)(platform=linux)", uploads=["run"], name="Upload", delegation=rest.delegate())
        array = rest.script("test $GRIDGATE_TASK = 1 || sleep 600", array={"tasks": "1-5", "throttle": 1}, retries=1)
        rest.wait(f"{array}.2", "running")
        rest.script("true", earlier_results=[{"job": array, "path": "out"}])


with shared_folder("record") as folder, Pool([MACHINES["linux-a"]]) as pool:
    credentials = Credentials(folder)
    with Gateway(credentials, pool) as gateway:
        fill(gateway, credentials.alice)
        gateway.stop()
        with closing(sqlite3.connect(gateway.state_dir / "gateway/jobs.sqlite")) as store:
            (version,) = store.execute("PRAGMA user_version").fetchone()
            dump = "\n".join([*store.iterdump(), f"PRAGMA user_version = {version};\n"])
dump = re.sub(r"-----BEGIN CERTIFICATE[^'\"]*", "a proxy", dump)
dump = dump.replace(str(folder), "/site").replace(f'"{socket.gethostname()}"', '"head.example"')
Path(__file__).with_name(f"version-{version}.sql").write_text(dump)
