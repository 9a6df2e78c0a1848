"""The forms in which a summary is published. Each is a pure function of the summary and the time."""

from collections.abc import Callable
from dataclasses import dataclass

from infoprovider.formats import glue2_ldif, glue2_xml, ress, status_page, summary_json, table
from infoprovider.model.summary import PoolSummary

_TEXT = "text/plain; charset=utf-8"


@dataclass(frozen=True)
class Format:
    name: str
    path: str
    """Where a gateway serves it."""
    media_type: str
    render: Callable[[PoolSummary, float], bytes]
    states_age: bool
    """Whether its text changes as the same summary grows older."""


FORMATS = {
    each.name: each
    for each in (
        Format("table", "/info/summary.txt", _TEXT, table.render, states_age=True),
        Format("json", "/info/summary.json", "application/json", summary_json.render, states_age=True),
        Format("classads", "/info/cluster.ads", _TEXT, ress.render, states_age=False),
        Format("glue2-xml", "/info/glue2.xml", "application/xml", glue2_xml.render, states_age=False),
        Format("glue2-ldif", "/info/glue2.ldif", _TEXT, glue2_ldif.render, states_age=False),
        Format("html", "/", "text/html; charset=utf-8", status_page.render, states_age=True),
    )
}
