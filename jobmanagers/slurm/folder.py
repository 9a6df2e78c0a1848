"""The folder in a job's spool through which the gateway and wrapper.sh talk. Everything here blocks on the disk."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from infoprovider.model.platforms import Platform, arch_spellings, opsys_spellings
from jobmanagers.arrays import OF_MACHINE, PLATFORM, placeholders
from jobmanagers.description import JobDescription, JobType
from jobmanagers.start_script import bash_command, start_command
from jobmanagers.tasks import filled

WRAPPER = Path(__file__).with_name("wrapper.sh")

_MAX_READ_BYTES = 1 << 16
_TIME = re.compile(r"([0-9]{1,9})m([0-9]{1,2})[.,]([0-9]{3})s")
_OWN_LINES = re.compile(rf"^(?:(?:start|end|unstarted|memory) .*|terminated|{_TIME.pattern} .*)\n?", re.MULTILINE)
# srun starts this for each rank. Without slurmdbd, nothing else would know a rank's CPU time.
_RANK = """trap : TERM; cd -- "$1" || exit; "${@:2}"; gridgate_status=$?
times >"$0/times.$SLURM_PROCID"; exit $gridgate_status"""


@dataclass(frozen=True)
class Record:
    """What the wrapper has written of one copy, and Slurm's notices for it. All is empty if it has not started."""

    slurm_id: str = ""
    nodes: str = ""
    started_at: int = 0
    ended_at: int = 0
    status: int | None = None  # as a shell gives it
    was_terminated: bool = False
    start_error: int | None = None  # the status with which the wrapper failed to start the program
    shell_message: str = ""
    notices: str = ""
    cpu_time: float = 0
    memory: int = 0  # MiB


def folder_of(job: JobDescription) -> Path:
    return Path(job.spool, f".slurm-{job.run_id}")


def copies(job: JobDescription) -> int:
    """Return how many entries the job has in Slurm's queue. All ranks of an MPI job are one entry."""
    return 1 if job.job_type is JobType.MPI else job.count


def stream_parts(job: JobDescription) -> dict[str, str]:
    """Return, for each stream file that several copies write, the path to which a copy appends its number."""
    streams = {job.stderr: "stderr.", job.stdout: "stdout."} if copies(job) > 1 else {}
    return {path: str(folder_of(job) / name) for path, name in streams.items() if path != os.devnull}


def write_job(job: JobDescription, platforms: Iterable[Platform], srun: Sequence[str]) -> None:
    """Write the job's environment, and its command for each platform. `srun` starts the ranks of an MPI job."""
    folder = folder_of(job)
    folder.mkdir(exist_ok=True)
    variables = dict(job.head_node_environment + job.environment)
    _write_words(folder / "environment", [f"{name}={value}" for name, value in variables.items()])
    for platform in platforms:
        _write_words(folder / f"command.{platform.name}", _command(job, platform, srun))


def depends_on_machine(job: JobDescription, text: str) -> bool:
    """Tell whether the text has a placeholder, such as {platform}, that only the job's machine can fill."""
    return job.task is not None and not placeholders(text).isdisjoint(OF_MACHINE)


def _command(job: JobDescription, platform: Platform, srun: Sequence[str]) -> list[str]:
    """Return the arguments of the wrapper's `gridgate_run`."""
    varying = {name for name, value in job.environment if depends_on_machine(job, value)}
    if job.task:
        opsys, arch = opsys_spellings(platform.os_family)[0], arch_spellings(platform.arch)[0]
        job = filled(job, {PLATFORM: platform.name, "opsys": opsys, "arch": arch})
    words = [*start_command(job, is_local_file=not job.machine_has_executable), job.executable_path, *job.arguments]
    if varying:
        # The shell comes between, because env would take a program with "=" in its name for a variable.
        variables = [f"{name}={value}" for name, value in dict(job.environment).items() if name in varying]
        words = ["/usr/bin/env", "--", *variables, *bash_command('exec -- "$@"', "gridgate"), *words]
    if srun:
        words = [*srun, *bash_command(_RANK, str(folder_of(job))), job.directory, *words]
    parts = stream_parts(job)
    stdout, stderr = parts.get(job.stdout, job.stdout), parts.get(job.stderr, job.stderr)
    return [
        "numbered" if parts else "",
        job.directory,
        job.stdin,
        stdout,
        stderr,
        str(job.resources.cpu_time or ""),
        *words,
    ]


def _write_words(path: Path, words: Iterable[str]) -> None:
    """Replace a file whole, because a job from an earlier attempt may be reading it."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_bytes(b"".join(os.fsencode(word) + b"\0" for word in words))
    draft.replace(path)


def forbid_start(job: JobDescription) -> None:
    """Keep the job from running, even if an sbatch that seemed to fail gets through later."""
    with suppress(OSError):
        (folder_of(job) / "cancelled").touch()


def has_started(job: JobDescription) -> bool:
    """Tell whether any copy has started. Raises OSError if the folder cannot be read."""
    return any(name.startswith("record.") for name in os.listdir(folder_of(job)))


def read_record(job: JobDescription, copy: int) -> Record:
    folder = folder_of(job)
    text = _read(folder / f"record.{copy}")
    if not (start := re.match(r"start (\d+) (\d{1,12}) (.*)", text)):
        return Record()
    end = re.search(r"^end (\d{1,3}) (\d{1,12})$", text, re.MULTILINE)
    unstarted = re.search(r"^unstarted (\d{1,3})$", text, re.MULTILINE)
    memory = re.search(r"^memory (\d{1,18})$", text, re.MULTILINE)
    ranks = map(_read, folder.glob("times.*")) if job.job_type is JobType.MPI else ()
    times = _TIME.findall("".join([text, *ranks]))
    return Record(
        slurm_id=start[1],
        nodes=start[3],
        started_at=int(start[2]),
        ended_at=int(end[2]) if end else 0,
        status=int(end[1]) if end else None,
        was_terminated="\nterminated\n" in text,
        start_error=int(unstarted[1]) if unstarted else None,
        shell_message=_OWN_LINES.sub("", text).strip(),
        notices=_read(folder / f"log.{copy}"),
        cpu_time=sum(60 * int(minutes) + int(seconds) + int(rest) / 1000 for minutes, seconds, rest in times),
        memory=-(-int(memory[1]) // 2**20) if memory else 0,
    )


def _read(path: Path) -> str:
    with suppress(FileNotFoundError), path.open(errors="replace") as file:
        return file.read(_MAX_READ_BYTES)
    return ""
