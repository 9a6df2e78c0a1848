"""For each client, a shell command that runs `hostname` on one of the site's platforms or on its head node."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass

from infoprovider.model.site import Site
from infoprovider.model.summary import PlatformSummary, PoolSummary

_UNIX_PROGRAM = "/bin/hostname"
_WINDOWS_PROGRAM = r"C:\Windows\System32\hostname.exe"
_BATCH_FILE = "gridgate-hello.bat"


@dataclass(frozen=True)
class Destination:
    """Where a command sends its job. An empty field is left out of the command."""

    url: str
    contact: str
    queue: str
    platform: str = ""
    is_windows: bool = False


def on_platform(summary: PoolSummary, pool: PoolSummary, platform: PlatformSummary) -> Destination:
    """Address a platform of one of the site's pools, through a queue that has it, and if possible is open to all."""
    queues = [queue for queue in pool.site.queues if platform.in_queue(queue).has_machines]
    name = min(queues, key=lambda queue: queue.is_restricted, default=pool.site.default_queue).name
    return Destination(
        summary.site.url,
        summary.site.contact(pool.manager),
        "" if name == summary.site.default_queue.name else name,
        platform.name,
        is_windows=platform.os_family == "windows",
    )


def on_head_node(site: Site) -> Destination:
    queue = min(site.head_node_queues, key=lambda queue: queue.is_restricted)
    is_default = not site.queues and queue == site.head_node_queues[0]
    return Destination(site.url, site.contact("fork"), "" if is_default else queue.name)


def _given(form: str, value: str) -> str:
    """Return the form with the value in it, or nothing if there is no value."""
    return form.format(value) if value else ""


def _line(*words: str) -> str:
    return shlex.join(filter(None, words))


def _gridgate(to: Destination) -> str:
    words = ["gridgate", "run"]
    for option, value in (("--ce", to.url), ("--queue", to.queue), ("--platform", to.platform)):
        if value:
            words += [option, value]
    return _line(*words, "--", "hostname")


def _globus(to: Destination) -> str:
    program = _WINDOWS_PROGRAM if to.is_windows else _UNIX_PROGRAM
    rsl = f"&{_given('(platform={})', to.platform)}{_given('(queue={})', to.queue)}(executable={program})"
    return _line("globusrun", "-o", "-r", to.contact, rsl)


def _arc_program(to: Destination) -> tuple[str, str]:
    """Return a program, and the command that makes it. ARC's clients would take a Windows path for a file to send."""
    if to.is_windows:
        return _BATCH_FILE, f"echo '@{_WINDOWS_PROGRAM}' > {_BATCH_FILE} && "
    return _UNIX_PROGRAM, ""


def _arc(to: Destination) -> str:
    program, preparation = _arc_program(to)
    place = _given("(architecture={})", to.platform) + _given("(queue={})", to.queue)
    xrsl = f"&{place}(executable={program})(stdout=hostname.out)"
    # Without `-Q NONE` the client does its own matching, which knows only the default platform.
    return preparation + _line("arcsub", "-C", f"{to.url}/arex", "-T", "arcrest", "-Q", "NONE", "-e", xrsl)


def _htcondor(to: Destination) -> str:
    program, preparation = _arc_program(to)
    return preparation + _line(
        "condor_submit",
        "universe=grid",
        f"grid_resource=arc {to.url}",
        _given("arc_resources=<Platform>{}</Platform>", to.platform),
        _given("batch_queue={}", to.queue),
        f"executable={program}",
        "" if to.is_windows else "transfer_executable=false",
        "output=hostname.out",
        "use_x509userproxy=true",
        "-queue",
        "1",
    )


@dataclass(frozen=True)
class Client:
    """A program that submits jobs. In the sentences, a command stands between backquotes."""

    title: str
    command: Callable[[Destination], str]
    credential: str
    following: str  # {url} is the gateway's
    with_token: str = ""


CLIENTS = {
    "gridgate": Client(
        "gridgate",
        _gridgate,
        "First make a proxy with `gridgate proxy`.",
        "`run` shows the output and fetches the files. With `submit` in its place, `gridgate jobs` lists your jobs, "
        "`gridgate output JOB` shows the output, `gridgate get JOB` fetches the files, and `gridgate why JOB` says "
        "why a job waits or has failed. They take the same `--ce`.",
        "Or put a token in `BEARER_TOKEN`.",
    ),
    "globus": Client(
        "Globus",
        _globus,
        "First make a proxy with `grid-proxy-init`. The gateway connects to your machine to deliver the output. "
        "Keep the `/jobmanager-` part of the contact, or the job goes to the site's default service.",
        "`globusrun -o` shows the output, or the reason for a failure. With `-b` in its place it prints a contact, "
        "for `globus-job-status CONTACT`. `gridgate why --ce {url} CONTACT` says why a job waits or has failed.",
    ),
    "arc": Client(
        "ARC",
        _arc,
        "First make a proxy with `arcproxy`.",
        "`arcstat -a` lists your jobs, `arccat JOB` shows the output, `arcget JOB` fetches the files, and "
        "`arcstat -l JOB` says why a job has failed.",
    ),
    "htcondor": Client(
        "HTCondor",
        _htcondor,
        "First make a proxy.",
        "`condor_q` lists your jobs, and `condor_q -hold` says why the site refused one. The output comes back as "
        "`hostname.out`, a few minutes after the job ends.",
        "Or, for a token, write `scitokens_file=FILE` in place of `use_x509userproxy=true`.",
    ),
}
