"""Printing what a gateway sends. Control characters in its text never reach a terminal, except for colours."""

import codecs
import json
import re
import shutil
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import TYPE_CHECKING, TextIO

import click
import msgspec

from infoprovider.support.quoting import printable

if TYPE_CHECKING:
    from rich.progress import Progress

_COLOURS = {"running": "cyan", "done": "green", "failed": "red", "cancelled": "yellow", "held": "yellow"}
_CONTROL = re.compile(r"(\x1b\[[0-9;]{0,32}[mK])|[\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_UNFINISHED_COLOUR = re.compile(r"\x1b(\[[0-9;]{0,32})?\Z")
_MIN_BAR_BYTES = 4 << 20

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class StatusLine:
    """The last line of a terminal, on standard error. It is rewritten, and gives way to all other output."""

    def __init__(self) -> None:
        self._text = ""
        self.is_free = True  # False while a job's output has stopped in the middle of a line

    def show(self, text: str) -> None:
        if self.is_free and text != self._text:
            self._write(text[: max(shutil.get_terminal_size().columns - 1, 1)])
            self._text = text

    def clear(self) -> None:
        if self._text:
            self._write("")
            self._text = ""

    def _write(self, text: str) -> None:
        with suppress(OSError):
            sys.stderr.write(f"\r{text}\x1b[K")
            sys.stderr.flush()


STATUS_LINE = StatusLine()


def note(text: str) -> None:
    """Print a message from gridgate itself on standard error."""
    STATUS_LINE.clear()
    # After a hang-up there is no terminal, and results must be saved all the same.
    with suppress(OSError):
        click.echo("\n".join(map(printable, f"gridgate: {text}".split("\n"))), err=True)


def clock(moment: float | None) -> str | None:
    """Return a time as local date and time, or None for None."""
    return None if moment is None else time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def print_json(value: object) -> None:
    click.echo(json.dumps(msgspec.to_builtins(value)))


def print_table(titles: Sequence[str], rows: Iterable[Sequence[object]], *, headed: bool = True) -> None:
    """Print a table: in columns on a terminal, and otherwise with tabs between the cells."""
    cells = [["" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    if not sys.stdout.isatty():
        click.echo("\n".join(map("\t".join, [titles, *cells] if headed else cells)))
        return
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(title, overflow="fold", no_wrap=not number) for number, title in enumerate(titles)]
    table = Table(*columns, box=None, pad_edge=False, show_header=headed)
    for row in cells:
        table.add_row(*(Text(cell, _COLOURS.get(cell, "")) for cell in row))
    Console().print(table)


def print_fields(fields: Mapping[str, object]) -> None:
    """Print the fields that have a value, with a row for each line of it."""
    rows: list[Sequence[object]] = []
    for title, value in fields.items():
        if value not in (None, ""):
            rows += zip_longest([title], str(value).split("\n"))
    print_table(("", ""), rows, headed=False)


class Screen:
    """Writes a job's output: unchanged to a file or pipe, and to a terminal as text and colours only."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace") if stream.isatty() else None
        self._held = ""

    def write(self, piece: bytes) -> None:
        STATUS_LINE.clear()  # A pipe may lead to the terminal too.
        if self._decoder:
            STATUS_LINE.is_free = piece.endswith(b"\n")
            text = self._held + self._decoder.decode(piece)
            unfinished = _UNFINISHED_COLOUR.search(text)  # The rest of it is in the next piece.
            end = unfinished.start() if unfinished else len(text)
            self._held = text[end:]
            harmless = _CONTROL.sub(lambda found: found[1] or "\N{REPLACEMENT CHARACTER}", text[:end])
            piece = harmless.encode(self._stream.encoding, "replace")
        self._stream.buffer.write(piece)
        self._stream.buffer.flush()


class TransferBar:
    """A progress bar on standard error, for each file that is large enough to be waited for."""

    def __init__(self) -> None:
        self._bar: Progress | None = None

    def __call__(self, name: str, moved: int, size: int) -> None:
        if size < _MIN_BAR_BYTES or not sys.stderr.isatty():
            return
        self._bar = self._bar or _start_bar(printable(name), size)
        self._bar.update(self._bar.task_ids[0], completed=moved)
        if moved >= size:
            self.close()

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None


def _start_bar(name: str, size: int) -> "Progress":
    from rich import progress
    from rich.console import Console

    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn())
    label = progress.TextColumn("{task.description}", markup=False)
    bar = progress.Progress(label, *columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task(name, total=size)
    bar.start()
    return bar
