"""The summary for a terminal."""

import sys
from dataclasses import replace
from io import StringIO

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from infoprovider.formats import commands, wording
from infoprovider.model.summary import Health, PlatformSummary, PoolSummary, Size, Usage
from infoprovider.support.quoting import printable

_NUMBER_COLUMNS = ("Machines", "Cores", "Busy", "Free", "Unavailable")


def print_summary(
    console: Console,
    summary: PoolSummary,
    now: float | None,
    *,
    details: bool = True,
    client: str = "gridgate",
    has_gateway: bool = True,
) -> None:
    """Print the summary as a table of platforms.

    With `details`, the `client`'s command for each platform comes first, and the queues and each platform's sizes,
    software and recipe follow. If `now` is None, as for a recorded pool, the age of the figures is not shown.
    Without `has_gateway`, the summary's address is only a guess, so the commands have none.
    """
    console.print(_text(summary.site_name, "bold"))
    if warning := wording.serving(summary):
        console.print(_text(warning, "bold yellow"))
    if details:
        _print_commands(console, summary, commands.CLIENTS[client], has_gateway)
    if not summary.pools and now is not None:
        console.print(_text(wording.freshness(summary, now)))
    for pool in summary.pools:
        if summary.batch_systems:
            if pool is not summary.pools[0] or not details:
                console.print()
            console.print(_text(wording.pool_title(pool), "bold"))
        _print_pool(console, pool, now)
    if summary.site.fork_enabled:
        _print_head_node(console, summary)
    if details:
        if has_gateway:
            _print_queues(console, summary)
        if runtimes := wording.runtimes(summary):
            console.print()
            console.print(_text(runtimes))
        for pool in summary.pools:
            for platform in pool.platforms:
                _print_platform(console, pool, platform, f", in {pool.kind.title}" if summary.batch_systems else "")


def render(summary: PoolSummary, now: float) -> bytes:
    text = StringIO()
    print_summary(Console(file=text, width=100, color_system=None), summary, now)
    return text.getvalue().encode()


def _print_commands(console: Console, summary: PoolSummary, client: commands.Client, has_gateway: bool) -> None:
    places = [commands.on_platform(summary, pool, each) for pool in summary.pools for each in pool.platforms]
    if summary.site.fork_enabled and has_gateway:
        places.append(commands.on_head_node(summary.site))
    if not places:
        return
    console.print()
    console.print(_text("To run a job, paste one of these:"))
    for place in places:
        command = client.command(place if has_gateway else replace(place, url=""))
        console.print(_text(f"  {command}", "cyan"), soft_wrap=True)
    if summary.pools:
        console.print(_text(wording.default_destination(summary)))
    console.print()


def _print_queues(console: Console, summary: PoolSummary) -> None:
    console.print()
    for queue in summary.queues:
        line = f"Queue {queue.name}, {wording.runs_on(queue)}. {wording.limits(queue)}"
        if summary.grid_jobs:
            jobs = wording.queue_jobs(summary.grid_jobs, queue.name)
            line += f" Jobs: {', '.join(f'{number:,} {label.lower()}' for label, number in jobs.items())}."
        console.print(_text(line))


def _print_pool(console: Console, pool: PoolSummary, now: float | None) -> None:
    if now is not None:
        style = "bold yellow" if pool.health is Health.DEGRADED else ""
        console.print(_text(wording.freshness(pool, now), style))
    if pool.platforms:
        _print_platforms(console, pool)
        console.print(
            _text(f"Default: whether a request with no overrides goes there. Jobs: {wording.jobs(pool.jobs)}.")
        )
    else:
        console.print(_text("The pool has no machines."))
    if omissions := wording.omissions(pool):
        console.print(_text(omissions))


def _print_head_node(console: Console, summary: PoolSummary) -> None:
    head = summary.head_node
    hardware = wording.size(Size(head.cores, head.memory_mib, 0))
    console.print()
    console.print(_text("Head node, where fork jobs run", "bold"))
    console.print(_text(f"{head.hostname}: {head.platform.name}, {hardware}. {wording.head_node_difference(summary)}"))


def _print_platforms(console: Console, summary: PoolSummary) -> None:
    """Print the table of platforms. If the terminal is too narrow for it, print each row as a sentence."""
    table = _platform_table(summary)
    if console.measure(table, options=console.options.update_width(sys.maxsize)).maximum <= console.width:
        console.print(table)
        return
    console.print()
    for platform in summary.platforms:
        _print_row(console, platform.name, platform, f" Default: {wording.reach(platform)}.")
    _print_row(console, "Pool", summary)
    console.print()


def _print_row(console: Console, name: str, part: PlatformSummary | PoolSummary, more: str = "") -> None:
    sizes = f"{wording.count(part.machines, 'machine')}, {wording.count(part.cores.total, 'core')}"
    console.print(_text(name, "bold"))
    console.print(Padding(_text(f"{sizes}: {wording.usage(part.cores)}.{more}"), (0, 0, 0, 2), expand=False))


def _platform_table(summary: PoolSummary) -> Table:
    totals = _numbers(summary.machines, summary.cores)
    table = Table(box=box.SIMPLE, show_footer=True, pad_edge=False)
    table.add_column("Platform", "Pool", overflow="fold")
    for title, total in zip(_NUMBER_COLUMNS, totals, strict=True):
        table.add_column(title, total, justify="right", no_wrap=True)
    table.add_column("Default")
    for platform in summary.platforms:
        table.add_row(_text(platform.name), *_numbers(platform.machines, platform.cores), wording.reach(platform))
    return table


def _numbers(machines: int, cores: Usage) -> list[str]:
    return [f"{number:,}" for number in (machines, cores.total, cores.busy, cores.free, cores.unavailable)]


def _print_platform(console: Console, pool: PoolSummary, platform: PlatformSummary, where: str) -> None:
    grid = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, text in wording.details(pool, platform).items():
        grid.add_row(_text(label), _text(text))
    console.print()
    console.print(_text(f"{platform.name}: {platform.platform.title}{where}", "bold"))
    console.print(Padding(grid, (0, 0, 0, 2), expand=False))
    # Let only the terminal wrap the recipe, so that it can be copied in one piece.
    console.print(_text(f"  {platform.recipe}"), soft_wrap=True)


def _text(text: str, style: str = "") -> Text:
    """Return text that Rich will not read as markup, with no characters that would control the terminal."""
    return Text(printable(text), style)
