"""`gridgate demo`."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import AbstractContextManager, ExitStack, suppress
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
from gateway.cli.demo.gram_client import GramClient
from gateway.cli.demo.pool import MACHINES, mixed_pool
from gateway.cli.demo.servers import ENDING_SIGNALS, running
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
from infoprovider.errors import PoolError
from infoprovider.formats import wording
from infoprovider.formats.table import print_summary
from infoprovider.model.summary import PoolSummary
from infoprovider.support.reactor import Reactor
from jobmanagers.faults import JobError
from jobmanagers.pool_view import PoolMemory

REQUESTS = (
    "&(executable=hello.sh)",
    "&(executable=hello.sh)(platform=macos)",
    r"""&(executable=hello.bat)
( condorsubmit = (universe vanilla)(requirements
'OpSys==\"WINNT51\" && Arch==\"INTEL\"')(should_transfer_files
YES)(when_to_transfer_output ON_EXIT) )""",
)
CAMPAIGN = {
    "Build a program on every platform": "run --each-platform -o 'sim.{platform}' -- ./build '{platform}'",
    "Run it on any free machine, which gets only its own build": "run --array 1-8 -- './sim.{platform}' '{task}'",
}
_BUILD = r"""#!/bin/sh
machine='$(sed -n "s/^Machine = //p" "$_CONDOR_MACHINE_AD" | tr -d \")'
printf '#!/bin/sh\necho "task $1 ran the build for %s on %s"\n' "$1" "$machine" > "sim.$1"
eval "echo built sim.$1 on $machine"
"""
_GRIDGATE = (sys.executable, "-P", "-m", "gateway.cli")
_WAIT_SECONDS = 60

console = Console(highlight=False, markup=False, emoji=False)


@click.command()
@click.option(
    "--htcondor",
    "release",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Where HTCondor is installed, such as /usr. With this, the demo runs a campaign on a temporary mixed pool.",
)
def command(release: Path | None) -> None:
    """Show a mixed pool and how jobs find their machines in it, and run jobs on a throwaway gateway."""
    if release and not (release / "sbin/condor_master").exists():
        raise click.BadParameter(f"there is no {release / 'sbin/condor_master'}", param_hint="--htcondor")
    if release and os.geteuid() == 0:
        raise click.UsageError("HTCondor takes no jobs from root; use --htcondor as another user")
    for number in ENDING_SIGNALS:
        signal.signal(number, lambda number, _frame: sys.exit(128 + number))
    try:
        with ExitStack() as stack:
            folder = tempfile.TemporaryDirectory(prefix="gridgate-demo-", ignore_cleanup_errors=True)
            _demo(stack, Path(stack.enter_context(folder)), release)
    except (OSError, JobError) as error:
        raise click.ClickException(str(error)) from None


def _demo(stack: ExitStack, folder: Path, release: Path | None) -> None:
    gram_port, https_port, pool_port = _free_ports(3)
    has_own_pool = False
    if release:
        console.print(f"Starting a temporary HTCondor pool of {len(MACHINES)} machines, and a gateway.", style="bold")
        try:
            os.environ["CONDOR_CONFIG"] = str(stack.enter_context(mixed_pool(release, folder / "pool", pool_port)))
            has_own_pool = True
        except OSError as error:
            console.print(f"The demo goes on without that pool: {error}")
    trial = write_trial(folder, "localhost", gram_port, https_port)
    config = configuration.load(folder / CONFIG_NAME)
    use_htcondor(config)
    stack.enter_context(_gateway(trial))
    summary, title = _read_pool(config)
    if has_own_pool:
        _run_campaign(trial, https_port)
    _print_heading(title)
    print_summary(console, summary, None, details=False)
    _show_rewrites(config, summary)
    task.react(_finish, [trial, config])


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _gateway(trial: TrialFiles) -> AbstractContextManager[None]:
    config, log = trial.folder / CONFIG_NAME, trial.folder / "log"
    # The jobs' files must not go to the user's home.
    spool = f'spool_dir = "{trial.folder}/{{account}}-spool"'
    config.write_text(config.read_text().replace("[gateway]\n", f"[gateway]\n{spool}\n", 1))
    serve = [*_GRIDGATE, "serve", "--config", str(config)]
    return running("the gateway", serve, log, lambda: b"gateway.started" in log.read_bytes(), signal.SIGTERM)


def _run_campaign(trial: TrialFiles, port: int) -> None:
    """Run the campaign's commands as a user would, and let them print."""
    console.print(
        "The jobs, matching and file transfer are real. The platforms are only advertised: "
        "every machine is a Linux daemon here, so the builds are scripts."
    )
    work = trial.folder / "work"
    work.mkdir()
    (work / "build").write_text(_BUILD)
    (work / "build").chmod(0o755)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("BEARER_", "GRIDGATE_"))}
    environment |= {name: str(trial.folder) for name in ("XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME")}
    environment |= {
        "GRIDGATE_CE": f"https://localhost:{port}",
        "X509_CERT_DIR": str(trial.ca_dir),
        "X509_USER_PROXY": str(trial.proxy),
    }
    for title, line in CAMPAIGN.items():
        _print_heading(title)
        console.print(f"$ gridgate {line}", style="cyan")
        words = [*_GRIDGATE, *shlex.split(line)]
        try:
            subprocess.run(words, cwd=work, env=environment, check=True, timeout=_WAIT_SECONDS)
        except subprocess.SubprocessError:
            raise OSError(f"that command failed, or took more than {_WAIT_SECONDS} s") from None


async def _finish(reactor: Reactor, trial: TrialFiles, config: Config) -> None:
    try:
        await _run_fork_job(reactor, trial, config)
    except (OSError, JobError) as error:
        raise SystemExit(f"Error: {error}") from None
    console.print("\nNext: gridgate init DIR writes the settings of a gateway of your own.")


async def _run_fork_job(reactor: Reactor, trial: TrialFiles, config: Config) -> None:
    """Submit a small fork job over GRAM, wait for it, and print its output."""
    port = config.gateway.gram_port
    _print_heading("A job on the head node, over GRAM")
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


def _read_pool(config: Config) -> tuple[PoolSummary, str]:
    """Return a summary of the live pool, or of a recorded one if none answers, and a title that says which."""
    setup = Setup(config.site(), msgspec.structs.replace(config.info, timeout_seconds=5))
    if config.condor.config and find_spec("htcondor2"):
        from infoprovider.condor.collector import survey

        with suppress(PoolError):
            if (summary := survey(setup)).machines:
                return summary, "The live HTCondor pool that is behind the gateway"
    title = (
        "No live HTCondor pool answers here, so this is a bundled recording of one.\n"
        "Its platforms were only advertised: every machine was a Linux daemon."
    )
    return summarise(*read_recording(setup.settings), setup, time.time()), title


def _show_rewrites(config: Config, summary: PoolSummary) -> None:
    """Print the requirements that two example requests get, and the machines that they match."""
    _print_heading("Where requests to jobmanager-condor may run")
    if not find_spec("htcondor2"):
        console.print("Matching needs the htcondor package, which exists for Linux alone.")
        return
    from jobmanagers.condor.admission import Admission
    from jobmanagers.condor.placement.matching import full_size

    pool = PoolMemory(0).view(summary)
    admission = Admission(config.condor, {}, summary.head_node, "demo", lambda: pool)
    for rsl in REQUESTS:
        plan, analysis = admission.analyse(example_request(parse(rsl), config).description)
        matches = [
            f"{wording.count(machine_class.machines, 'machine')}: {machine_class.platform.name}, "
            f"{wording.size(full_size(machine_class))}, files in {machine_class.attributes.get('FileSystemDomain')}"
            for machine_class in analysis.suitable
        ]
        console.print()
        _print_field("Request", rsl)
        _print_field("Becomes", f"requirements = {plan.requirements}\nshould_transfer_files = {plan.transfer}")
        _print_field("Matches", "\n".join(matches) or analysis.why_none())


def _print_heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")


def _print_field(name: str, text: str) -> None:
    row = Table.grid(Column(width=11, style="dim", no_wrap=True, overflow="crop"), Column(overflow="fold"))
    row.add_row(f"  {name}", Text(text))
    console.print(row)
