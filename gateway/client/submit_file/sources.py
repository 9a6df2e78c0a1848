"""The lines of a submit file, and of the files and commands that it reads."""

import codecs
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gateway.client.submit_file.words import split_arguments
from jobmanagers.faults import Cause, JobError

MAX_BYTES = 64 << 20

_STARTS_STATEMENT = re.compile(r"\+?[\w.]+\s*=(?![=?!])|queue\b", re.IGNORECASE)


@dataclass(frozen=True)
class Command:
    """A `name = value` line, or another statement."""

    name: str  # as it was typed
    value: str
    place: str  # such as "line 3 of common.inc"

    def says(self, problem: object) -> str:
        return f"{self.place}: {self.name}: {problem}"

    def error(self, problem: object, cause: Cause = Cause.BAD_VALUE) -> JobError:
        return JobError(cause, self.says(problem))


def decode(data: bytes) -> str:
    """Return a file's text. Bytes that are not UTF-8 do no harm in a comment, and are refused later in a value."""
    if len(data) > MAX_BYTES:
        raise JobError(Cause.LIMIT, f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    return data.decode("utf-8-sig", "surrogateescape")


def read_source(statement: Command, source: str, folder: Path) -> str:
    """Return the text of a file, of standard input for `-`, or of a command's output if `source` ends in `|`."""
    try:
        if source == "-":
            return decode(sys.stdin.buffer.read(MAX_BYTES + 1))
        if source.endswith("|"):
            return _output_of(split_arguments(source[:-1].strip()), folder)
        with (folder / source).open("rb") as file:
            return decode(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise statement.error(f"{source}: {error.strerror}", Cause.UNUSABLE_FILE) from None
    except (JobError, ValueError) as error:
        raise statement.error(f"{source}: {error}", Cause.UNUSABLE_FILE) from None


def _output_of(words: list[str], folder: Path) -> str:
    """Run a command as condor_submit does: as the user, and with no shell."""
    if not words:
        raise ValueError("it names no command")
    if (folder / words[0]).is_file() and "/" not in words[0]:
        words[0] = f"./{words[0]}"
    with subprocess.Popen(words, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read(MAX_BYTES + 1)
        if len(output) > MAX_BYTES:
            process.kill()
    text = decode(output)
    if process.returncode:
        raise ValueError(f"the command failed, with exit code {process.returncode}")
    return text


def split_lines(text: str) -> list[str]:
    """Return the lines, without the white space around them. Raises ValueError."""
    lines = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if (nul := lines.find("\0")) >= 0:
        raise ValueError(f"line {lines.count(chr(10), 0, nul) + 1}: this is not text; save the file as UTF-8")
    return [line.strip(" \t\f\v") for line in lines.split("\n")]


def statements(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Yield each statement with the number of its first line. Continued lines are joined, and comments left out."""
    start, follows_comment = 0, False
    parts: list[str] = []
    for number, line in enumerate([*lines, ""], 1):
        if line.startswith("#"):
            follows_comment = not line.endswith("\\")
            continue
        if parts and follows_comment and _STARTS_STATEMENT.match(line):
            # The last line of a continued value was commented out.
            yield start, "".join(parts).strip()
            parts = []
        follows_comment = False
        if not parts:
            start = number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if statement := "".join(parts).strip():
                yield start, statement
            parts = []
