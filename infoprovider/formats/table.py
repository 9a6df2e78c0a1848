"""The summary for a terminal."""

import sys
from io import StringIO

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from infoprovider.formats import wording
from infoprovider.model.summary import Health, PlatformSummary, PoolSummary, Size, Usage
from infoprovider.support.quoting import printable

_NUMBER_COLUMNS = ("Machines", "Cores", "Busy", "Free", "Unavailable")


def print_summary(console: Console, summary: PoolSummary, now: float | None, *, details: bool = True) -> None:
    """With `details`, each platform's sizes, software and recipe follow the table. A recording has no `now`."""
    console.print(_text(summary.site_name, "bold"))
    if warning := wording.serving(summary):
        console.print(_text(warning, "bold yellow"))
    if now is not None:
        style = "bold yellow" if summary.health is Health.DEGRADED else ""
        console.print(_text(wording.freshness(summary, now), style))
    if summary.platforms:
        _print_platforms(console, summary)
        console.print(
            _text(f"Default: whether a request with no overrides goes there. Jobs: {wording.jobs(summary.jobs)}.")
        )
    elif summary.health is not Health.NO_POOL:
        console.print(_text("The pool has no machines."))
    if omissions := wording.omissions(summary):
        console.print(_text(omissions))
    if summary.site.fork_enabled:
        _print_head_node(console, summary)
    if details:
        for platform in summary.platforms:
            _print_platform(console, platform)


def render(summary: PoolSummary, now: float) -> bytes:
    print_summary(Console(file=(text := StringIO()), width=100, color_system=None), summary, now)
    return text.getvalue().encode()


def _print_head_node(console: Console, summary: PoolSummary) -> None:
    head = summary.head_node
    hardware = wording.size(Size(head.cores, head.memory_mib, 0))
    console.print()
    console.print(_text("Head node, where fork jobs run", "bold"))
    console.print(_text(f"{head.hostname}: {head.platform.name}, {hardware}. {wording.head_node_difference(summary)}"))


def _print_platforms(console: Console, summary: PoolSummary) -> None:
    """Where the table would lose a column or break a name, each of its rows is a sentence."""
    table = _platform_table(summary)
    if console.measure(table, options=console.options.update_width(sys.maxsize)).maximum <= console.width:
        console.print(table)
        return
    console.print()
    for each in summary.platforms:
        _print_row(console, each.name, each, f" Default: {wording.reach(each)}.")
    _print_row(console, "Pool", summary)
    console.print()


def _print_row(console: Console, name: str, part: PlatformSummary | PoolSummary, more: str = "") -> None:
    sizes = f"{wording.count(part.machines, 'machine')}, {wording.count(part.cores.total, 'core')}"
    console.print(_text(name, "bold"))
    console.print(Padding(_text(f"{sizes}: {wording.usage(part.cores)}.{more}"), (0, 0, 0, 2), expand=False))


def _platform_table(summary: PoolSummary) -> Table:
    totals = _numbers(summary.machines, summary.cores)
    table = Table(
        Column("Platform", "Pool", overflow="fold"),
        *(
            Column(title, total, justify="right", no_wrap=True)
            for title, total in zip(_NUMBER_COLUMNS, totals, strict=True)
        ),
        Column("Default"),
        box=box.SIMPLE,
        show_footer=True,
        pad_edge=False,
    )
    for platform in summary.platforms:
        table.add_row(_text(platform.name), *_numbers(platform.machines, platform.cores), wording.reach(platform))
    return table


def _numbers(machines: int, cores: Usage) -> list[str]:
    return [f"{number:,}" for number in (machines, cores.total, cores.busy, cores.free, cores.unavailable)]


def _print_platform(console: Console, platform: PlatformSummary) -> None:
    grid = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, text in wording.details(platform).items():
        grid.add_row(_text(label), _text(text))
    console.print()
    console.print(_text(f"{platform.name}: {platform.platform.title}", "bold"))
    console.print(Padding(grid, (0, 0, 0, 2), expand=False))
    # Wrapped by the terminal alone, so that it can be copied in one piece.
    console.print(_text(f"  {platform.recipe}", "cyan"), soft_wrap=True)


def _text(text: str, style: str = "") -> Text:
    """Never read as markup, and never obeyed by the terminal."""
    return Text(printable(text), style)
