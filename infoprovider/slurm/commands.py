"""Runs Slurm's commands. They block, so call them in a thread or in a worker process."""

import os
import secrets
import subprocess
from collections.abc import Sequence

from infoprovider.errors import PoolError
from infoprovider.slurm.settings import ClusterSettings


class CommandFailed(PoolError):
    """A command has ended with an error. The message is what Slurm said."""


def run(settings: ClusterSettings, command: str, *arguments: str) -> str:
    """Return a command's output. Raises `CommandFailed`, or `PoolError` if the command did not start or end."""
    # No other variable is passed on: SBATCH_* and SQUEUE_* act as options, and a job gets the environment of sbatch.
    path = os.pathsep.join([str(settings.bin_dir), os.defpath]) if settings.bin_dir else os.defpath
    environment = {"PATH": path, "SLURM_CONF": str(settings.config), "SLURM_TIME_FORMAT": "%s"}
    try:
        child = subprocess.run(
            [command, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment,
            cwd="/",
            timeout=settings.timeout_seconds,
        )
    except subprocess.TimeoutExpired as expired:
        said = f": {_words(expired.stderr)}" if expired.stderr else ""
        raise PoolError(f"{command} did not end within {settings.timeout_seconds:g} s{said}") from None
    except OSError as error:
        raise PoolError(f"{command} cannot be started: {error.strerror}") from None
    if child.returncode < 0:
        raise PoolError(f"{command} was killed by signal {-child.returncode}")
    if child.returncode:
        raise CommandFailed(_words(child.stderr or child.stdout))
    return child.stdout.decode(errors="replace")


def read_table(settings: ClusterSettings, command: str, columns: Sequence[str], *options: str) -> list[list[str]]:
    """Return the rows that squeue or sinfo prints for these columns: all names of --Format, or all codes of --format.

    A job's name may have any character, so a random text that no user can foresee ends each column.
    """
    separator = f"|{secrets.token_hex(4)}|"
    layout = ",".join(f"{column}:{separator}" for column in columns)
    option = f"--Format={layout}"
    if columns[0].startswith("%"):
        option = f"--format={separator.join(columns)}{separator}"
    *cells, _ = run(settings, command, "--noheader", option, *options).split(separator)
    width = len(columns)
    cells[::width] = [cell.removeprefix("\n") for cell in cells[::width]]
    return [cells[start : start + width] for start in range(0, len(cells), width)]


def _words(output: bytes) -> str:
    return " ".join(output.decode(errors="replace").split())[:1000]
