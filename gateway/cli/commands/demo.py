"""`gridgate demo`."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import click
import msgspec
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text
from twisted.internet import task

from gateway import config as configuration
from gateway.cli.commands.init import CONFIG_NAME, write_trial
from gateway.cli.commands.rsl import example_request
from gateway.cli.gram_client import GramClient
from gateway.cli.site_config import use_htcondor
from gateway.config import Config
from gateway.languages.rsl.parser import parse
from gateway.languages.rsl.tree import quote
from gateway.security.proxies import Credential
from gateway.security.trial_credentials import TrialFiles
from gateway.security.trust import Trust
from gateway.server.gram.codes import GramState
from infoprovider.aggregate.counting import Setup, summarise
from infoprovider.condor.dumps import read_recording
from infoprovider.formats import wording
from infoprovider.formats.table import print_summary
from infoprovider.model.summary import PoolSummary
from infoprovider.monitor import PoolMonitor
from infoprovider.support.reactor import Reactor
from jobmanagers.faults import JobError
from jobmanagers.pool_view import PoolMemory

PLAIN_REQUEST = "&(executable=hello.sh)"
WINDOWS_REQUEST = r"""&(executable=hello.bat)
( condorsubmit = (universe vanilla)(requirements
'OpSys==\"WINNT51\" && Arch==\"INTEL\"')(should_transfer_files
YES)(when_to_transfer_output ON_EXIT) )"""
_WAIT_SECONDS = 30

console = Console(highlight=False, markup=False, emoji=False)


@click.command()
def command() -> None:
    """Run a job on a throwaway gateway, and show a mixed pool and how requests find their machines in it."""
    task.react(_demo)


async def _demo(reactor: Reactor) -> None:
    try:
        with tempfile.TemporaryDirectory(prefix="gridgate-demo-", ignore_cleanup_errors=True) as folder:
            trial = write_trial(Path(folder), "localhost", *_free_ports())
            config = configuration.load(trial.folder / CONFIG_NAME)
            with _gateway(trial):
                await _run_fork_job(reactor, trial, config)
            summary = await _show_pool(reactor, config)
            _show_rewrites(config, summary)
    except (OSError, JobError) as error:
        raise SystemExit(f"Error: {error}") from None


def _free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


@contextmanager
def _gateway(trial: TrialFiles) -> Iterator[None]:
    """Run a gateway in a child process for as long as the context lasts."""
    serve = [sys.executable, "-P", "-m", "gateway.cli", "serve", "--config", str(trial.folder / CONFIG_NAME)]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as gateway:
        try:
            log = ""
            for line in gateway.stderr or ():
                if "gateway.started" in line:
                    break
                log += line
            else:
                raise OSError(f"the gateway did not start:\n{log}")
            yield
        finally:
            gateway.terminate()


async def _run_fork_job(reactor: Reactor, trial: TrialFiles, config: Config) -> None:
    """Submit a small fork job over GRAM, wait for it, and print its output."""
    port = config.gateway.gram_port
    _print_heading("1. A job on the head node, over GRAM")
    console.print(f"A personal gateway with throwaway credentials is listening on localhost:{port}.")
    script = 'echo "Hello from $(uname -n), as $LOGNAME"'
    rsl = f"&(executable=/bin/sh)(arguments=-c '{script}')\n (directory={quote(str(trial.folder))})(stdout=hello.out)"
    _print_field("Request", rsl)
    client = GramClient(reactor, Credential.from_pem(trial.proxy.read_bytes()), Trust(trial.ca_dir))
    contact = await client.submit("localhost", port, "jobmanager-fork", rsl)
    _print_field("Contact", contact)
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        status = await client.status(contact)
        state = GramState(int(status["status"]))
        if state is GramState.DONE:
            break
        if state is GramState.FAILED or time.monotonic() > deadline:
            raise OSError(f"the job is {state.name}: {status.get('gt3-failure-message', 'it should have ended')}")
        await task.deferLater(reactor, 0.02)
    _print_field("State", f"{state.name}, exit code {status['exit-code']}")
    _print_field("Output", (trial.folder / "hello.out").read_text().strip())


async def _show_pool(reactor: Reactor, config: Config) -> PoolSummary:
    """Print and return a summary of the live pool, or of a recorded one if none answers."""
    _print_heading("2. The pool behind it")
    info = msgspec.structs.replace(config.info, timeout_seconds=5)
    monitor = PoolMonitor(reactor, info, config.slot_sources(), config.site())
    monitor.startService()
    await monitor.refresh_now()
    await monitor.stopService()
    if monitor.summary and monitor.summary.machines:
        summary, now = monitor.summary, time.time()
        console.print("This is the live HTCondor pool that this machine belongs to.")
    else:
        summary, now = summarise(*read_recording(info), Setup(config.site()), time.time()), None
        console.print("No live HTCondor pool answers here, so this is a bundled recording of a test pool.")
    print_summary(console, summary, now, details=False)
    return summary


def _show_rewrites(config: Config, summary: PoolSummary) -> None:
    """Print the requirements that two example requests get, and the machines that they match."""
    _print_heading("3. Where requests to jobmanager-condor may run")
    if not find_spec("htcondor2"):
        console.print("Matching needs the htcondor package, which exists for Linux alone.")
        return
    use_htcondor(config)
    from jobmanagers.condor.admission import Admission
    from jobmanagers.condor.placement.matching import full_size

    pool = PoolMemory(0).view(summary)
    admission = Admission(config.condor, {}, summary.head_node, "demo", lambda: pool)
    for rsl in (PLAIN_REQUEST, WINDOWS_REQUEST):
        plan, analysis = admission.analyse(example_request(parse(rsl), config).description)
        matches = [
            f"{wording.count(machine_class.machines, 'machine')}: {machine_class.platform.name}, "
            f"{wording.size(full_size(machine_class))}, files in {machine_class.attributes.get('FileSystemDomain')}"
            for machine_class in analysis.suitable
        ]
        _print_field("Request", rsl)
        _print_field("Becomes", f"requirements = {plan.requirements}\nshould_transfer_files = {plan.transfer}")
        _print_field("Matches", "\n".join(matches) or analysis.why_none())
        console.print()
    console.print("Next: gridgate init DIR writes the settings of a gateway of your own.")


def _print_heading(text: str) -> None:
    console.print(f"\n{text}\n", style="bold")


def _print_field(name: str, text: str) -> None:
    row = Table.grid(Column(width=11, style="dim", no_wrap=True, overflow="crop"), Column(overflow="fold"))
    row.add_row(f"  {name}", Text(text))
    console.print(row)
