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
from typing import TextIO

import click
import msgspec

from infoprovider.support.quoting import printable

_COLOURS = {"running": "cyan", "done": "green", "failed": "red", "cancelled": "yellow", "held": "yellow"}
_CONTROL = re.compile(r"(\x1b\[[0-9;]{0,32}[mK])|[\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_UNFINISHED_COLOUR = re.compile(r"\x1b(\[[0-9;]{0,32})?\Z")
_MIN_BAR_BYTES = 4 << 20
_BAR_WIDTH = 20
_DRAW_SECONDS = 0.1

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


def bar(done: int, total: int) -> str:
    return f"[{'#' * (_BAR_WIDTH * done // max(total, 1)):.<{_BAR_WIDTH}}]"


class TransferBar:
    """A progress bar on standard error for all the files of a transfer, if they are large enough to be waited for."""

    def __init__(self) -> None:
        self._name = ""
        self._start: tuple[float, int] | None = None  # the time and the bytes at which the bar appeared
        self._next_draw = 0.0

    def on_file(self, name: str, _moved: int, _size: int) -> None:
        self._name = name

    def on_total(self, moved: int, total: int) -> None:
        if moved >= total:
            self.close()
        elif total >= _MIN_BAR_BYTES and (now := time.monotonic()) >= self._next_draw and sys.stderr.isatty():
            began, first = self._start = self._start or (now, moved)
            speed = f", {(moved - first) / (now - began) / 1e6:.1f} MB/s" if now > began else ""
            STATUS_LINE.show(
                f"{bar(moved, total)} {moved / 1e6:.1f}/{total / 1e6:.1f} MB{speed}: {printable(self._name)}"
            )
            self._next_draw = now + _DRAW_SECONDS

    def close(self) -> None:
        if self._start:
            STATUS_LINE.clear()
        self._start = None
