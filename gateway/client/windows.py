"""Starting a command on Windows so that its arguments arrive as typed.

HTCondor starts a batch file as `cmd.exe /Q /C "FILE" WORDS`. cmd.exe interprets `&` and `%` in those words, and if one
needs quotes it strips the wrong pair and cannot find the file. So the command is written into a batch file of its own.
The job's arguments repeat it in a harmless encoding, for `gridgate status` and for a Unix machine that gets the job.
"""

import re
from collections.abc import Sequence

from gateway.client.input_files import check_utf8
from jobmanagers.arrays import PLATFORM, TASK
from jobmanagers.faults import Cause, JobError

SCRIPT = "gridgate-search.bat"

_PLAIN = r"A-Za-z0-9_./:\\-"
_PLACEHOLDER = re.compile(rf"(\{{(?:{TASK}|{PLATFORM})}})")
_MAX_LINE = 7800  # cmd.exe reads 8,191 characters, among them the paths that HTCondor adds
_FOR_SH = r"""#!/usr/bin/env -S sh # 2>nul
:; # Runs the job's command. cmd.exe takes these lines for labels, and sh never gets past them.
:; for word do word=$(printf "$(echo "$word" | tr + '\\')"); shift; set -- "$@" "${word#_}"; done
:; case $1 in ./*) chmod +x "$1";; esac
:; exec "$@"
"""


def is_windows(platform: str) -> bool:
    """Return whether a job for this platform may run on Windows."""
    return platform.lower().startswith("win") or platform.lower() == "any"


def is_batch_file(name: str) -> bool:
    return name.lower().endswith((".bat", ".cmd"))


def needs_script(words: Sequence[str]) -> bool:
    """Return whether this is a batch file with arguments that HTCondor could not give it."""
    return is_batch_file(words[0]) and not all(map(_is_plain, words[1:]))


def script(words: Sequence[str], *, in_array: bool = False) -> bytes:
    """Return a batch file that runs the command: one of cmd.exe's own, a path, or a program in PATH."""
    if any(character in word for word in words for character in "\r\n\x1a"):
        raise JobError(Cause.BAD_VALUE, "cmd.exe cannot pass a line break in an argument; send a .bat file instead")
    line = _command_line_of_task(words) if in_array else _command_line(words)
    if max(len(line), len(" ".join(map(encode, words)))) > _MAX_LINE:
        raise JobError(Cause.LIMIT, "the command is too long for cmd.exe; send its arguments in a file")
    # The line for sh has left an error level, which commands such as echo would not clear.
    lines = ["@setlocal DisableDelayedExpansion", '@"%ComSpec%" /d /c exit 0', f"@{line}", "@exit /b %errorlevel%"]
    if not line.isascii():
        lines.insert(0, "@chcp 65001 >nul")  # cmd.exe then reads the rest as UTF-8.
    return (_FOR_SH + "".join(f"{each}\r\n" for each in lines)).encode()


def encode(word: str, *, in_array: bool = False) -> str:
    """Encode a word so that HTCondor will not quote it and cmd.exe will not interpret it: `a b` is `_a+040b`.

    In an array, the placeholders stay for the gateway to replace. Their values need no encoding.
    """
    check_utf8(word)
    pieces = _PLACEHOLDER.split(word) if in_array else [word]
    pieces[::2] = map(_in_octal, pieces[::2])
    return "_" + "".join(pieces)


def decode(word: str) -> str:
    """Undo `encode`."""
    raw = re.sub(rb"\+([0-3][0-7]{2})", lambda found: bytes([int(found[1], 8)]), word.removeprefix("_").encode())
    return raw.decode(errors="replace")


def _in_octal(text: str) -> str:
    return re.sub(rb"[^A-Za-z0-9_./:-]", lambda found: b"+%03o" % found[0][0], text.encode()).decode()


def _command_line_of_task(words: Sequence[str]) -> str:
    """Return the line with a variable for each placeholder. While it is quoted, a plain word stands in for each."""
    mark = "_gridgate_"
    while any(mark in word for word in words):
        mark += "x_"
    line = _command_line([_PLACEHOLDER.sub(lambda found: mark + found[0][1:-1], word) for word in words])
    return re.sub(f"{mark}({TASK}|{PLATFORM})", lambda found: f"%GRIDGATE_{found[1].upper()}%", line)


def _command_line(words: Sequence[str]) -> str:
    program, *arguments = words
    if program.lower() == "echo":
        # echo prints the rest of its line as it stands, quotes too. The dot keeps it from taking that for an option.
        text = " ".join(arguments)
        looks_like_option = text.strip().lower() in ("", "on", "off") or text.lstrip().startswith("/?")
        return ("echo." if looks_like_option else "echo ") + _escaped(text)
    program = program.replace("/", "\\")
    if not _is_plain(program):
        program = '"' + program.replace('"', "").replace("%", "%%") + '"'
    return " ".join([program, *(_escaped(_quoted(each)) for each in arguments)])


def _quoted(word: str) -> str:
    """Quote a word by the rules that Windows programs split their command lines by."""
    if _is_plain(word):
        return word
    inner = re.sub(r'(\\*)"', r'\1\1\\"', word)
    return '"' + re.sub(r"(\\+)\Z", r"\1\1", inner) + '"'


def _escaped(text: str) -> str:
    """Escape every character that cmd.exe would interpret in a line of a batch file."""
    return re.sub(r'[\^"&|<>()]', r"^\g<0>", text).replace("%", "%%")


def _is_plain(word: str) -> bool:
    return re.fullmatch(f"[{_PLAIN}]+", word) is not None
