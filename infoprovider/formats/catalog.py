"""The formats in which a summary is published. Each is a pure function of the summary and the current time."""

from collections.abc import Callable
from dataclasses import dataclass

from infoprovider.formats import glue2_ldif, glue2_xml, ress, status_page, summary_json, table
from infoprovider.model.summary import PoolSummary

_TEXT = "text/plain; charset=utf-8"


@dataclass(frozen=True)
class Format:
    """One published format. To add a format, write its `render` function and list it in `FORMATS`."""

    name: str
    path: str
    """The URL path at which a gateway serves it."""
    media_type: str
    render: Callable[[PoolSummary, float], bytes]
    states_age: bool
    """Whether its text changes as the same summary grows older."""


FORMATS = {
    entry.name: entry
    for entry in (
        Format("table", "/info/summary.txt", _TEXT, table.render, states_age=True),
        Format("json", "/info/summary.json", "application/json", summary_json.render, states_age=True),
        Format("classads", "/info/cluster.ads", _TEXT, ress.render, states_age=False),
        Format("glue2-xml", "/info/glue2.xml", "application/xml", glue2_xml.render, states_age=False),
        Format("glue2-ldif", "/info/glue2.ldif", _TEXT, glue2_ldif.render, states_age=False),
        Format("html", "/", status_page.MEDIA_TYPE, status_page.render, states_age=True),
    )
}
