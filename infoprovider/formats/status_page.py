"""The status page, and the notices that stand in for it. Each is one HTML document that loads nothing else."""

from base64 import b64encode
from dataclasses import dataclass
from hashlib import sha256
from importlib import resources
from itertools import groupby

import jinja2

from infoprovider.formats import commands, wording
from infoprovider.model.history import UseHistory
from infoprovider.model.summary import PoolSummary, Size

MEDIA_TYPE = "text/html; charset=utf-8"


def _read(name: str) -> str:
    return (resources.files(__package__) / name).read_text("utf-8")


def _digest(text: str) -> str:
    """Return the hash by which a Content-Security-Policy allows an inline style or script."""
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


_STYLE, _SCRIPT = _read("status_page.css"), _read("status_page.js")
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; img-src data:; connect-src 'self'; style-src {_digest(_STYLE)}; script-src {_digest(_SCRIPT)}"
)
_TEMPLATES = jinja2.Environment(
    loader=jinja2.DictLoader({name: _read(f"{name}.html") for name in ("notice", "status_page")}),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.globals.update(style=_STYLE, script=_SCRIPT, say=wording, commands=commands)


@dataclass(frozen=True)
class _Chart:
    """A platform's last day, as SVG paths in a box that is one unit wide for each period, and 100 high."""

    busy: str
    total: str
    read: str  # covers the hatching, in the periods that have a reading
    caption: str


def _chart(history: UseHistory, platform: str, now: float) -> _Chart:
    means = history.last_day(platform, now)
    known = [mean for mean in means if mean]
    top = max((total for _, total in known), default=0) or 1
    busy, total = (_steps([mean[part] / top if mean else 0 for mean in means]) for part in (0, 1))
    caption = "No readings yet"
    if cores := sum(total for _, total in known):
        caption = f"Last day: {sum(busy for busy, _ in known) / cores:.0%} busy"
    return _Chart(busy, total, _steps([1 if mean else 0 for mean in means]), caption)


def _steps(heights: list[float]) -> str:
    """Return the outline of a row of columns, whose heights are from 0 to 1."""
    runs = groupby(100 - round(100 * height) for height in heights)
    return "M0 100" + "".join(f"V{y}h{len(list(run))}" for y, run in runs) + "V100z"


def render(summary: PoolSummary, now: float) -> bytes:
    def chart(pool: PoolSummary, platform: str) -> _Chart:
        return _chart(summary.use_history.get(pool.manager, UseHistory()), platform, now)

    head = summary.head_node
    page = _TEMPLATES.get_template("status_page").render(
        title=f"{summary.site_name}: compute element status",
        is_live=True,
        summary=summary,
        now=now,
        chart=chart,
        head_size=Size(head.cores, head.memory_mib, 0),
        widest=max((platform.cores.total for platform in summary.platforms), default=0),
    )
    return page.encode()


def render_notice(title: str, text: str, *, is_live: bool) -> bytes:
    """Return a page with one message. A live one turns into the status page once the gateway has that."""
    return _TEMPLATES.get_template("notice").render(title=title, text=text, is_live=is_live).encode()
