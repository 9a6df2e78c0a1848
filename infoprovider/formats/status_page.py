"""The status page: one HTML document that loads nothing else."""

from base64 import b64encode
from hashlib import sha256
from importlib import resources

import jinja2

from infoprovider.formats import wording
from infoprovider.model.summary import Health, PoolSummary, Size

_STYLE, _SCRIPT, _TEMPLATE = (
    (resources.files(__package__) / f"status_page.{suffix}").read_text("utf-8") for suffix in ("css", "js", "html")
)
_PAGE: jinja2.Template = jinja2.Template(
    _TEMPLATE, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
)


def _digest(text: str) -> str:
    """Return the hash by which a Content-Security-Policy allows an inline style or script."""
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; img-src data:; style-src {_digest(_STYLE)}; script-src {_digest(_SCRIPT)}"
)


def render(summary: PoolSummary, now: float) -> bytes:
    head = summary.head_node
    return _PAGE.render(
        summary=summary,
        now=now,
        say=wording,
        has_pool=summary.health is not Health.NO_POOL,
        head_size=Size(head.cores, head.memory_mib, 0),
        widest=max((platform.cores.total for platform in summary.platforms), default=0),
        style=_STYLE,
        script=_SCRIPT,
    ).encode()
