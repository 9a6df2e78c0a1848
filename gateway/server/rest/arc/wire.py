"""ARC's documents, in JSON or in XML. Every value in them is text."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from http import HTTPStatus
from typing import TypeAlias, TypeVar

import msgspec
from lxml import etree
from twisted.internet.threads import deferToThread

from gateway.languages.xml import parse_xml, xml_in
from gateway.model.encoding import encode
from gateway.server.rest.exchange import JSON
from gateway.server.rest.router import Call, read_json
from infoprovider.support.quoting import printable

T = TypeVar("T")
# A list is an element that is repeated. None is left out. A key may have a namespace, as in lxml.
Value: TypeAlias = "str | int | Record | Sequence[Value] | None"
Record: TypeAlias = Mapping[str, Value]

XML = "application/xml"


class Text(str):
    """Text whose XML element also has attributes. As in ARC, JSON leaves them out."""

    attributes: Mapping[str, str]

    def __new__(cls, text: str, **attributes: str) -> "Text":
        self = super().__new__(cls, text)
        self.attributes = attributes
        return self


class _JobId(msgspec.Struct):
    id: str


class _JobIds(msgspec.Struct):
    job: list[_JobId] | _JobId = []


def job_ids(body: bytes) -> list[str]:
    """Return the job ids in a request's body, which is XML or JSON."""
    if xml := xml_in(body):
        return [(job.findtext("{*}id") or "").strip() for job in parse_xml(xml).iterfind("{*}job")]
    jobs = read_json(body, _JobIds).job if body.strip() else []
    if isinstance(jobs, _JobId):
        return [jobs.id]
    return [job.id for job in jobs]


def wants_xml(call: Call) -> bool:
    accepted = call.exchange.header("Accept")
    return "xml" in accepted and JSON not in accepted


async def send(call: Call, root: str, content: Record) -> None:
    """Reply with one document, as XML or JSON. As in ARC, the JSON has no root element.

    A folder or a site may be large, so the document is encoded in a thread.
    """
    if wants_xml(call):
        call.exchange.reply(HTTPStatus.OK, await deferToThread(as_xml, root, content), XML)
    else:
        call.exchange.reply(HTTPStatus.OK, await deferToThread(lambda: encode(_as_json(content))), JSON)


async def send_records(call: Call, status: HTTPStatus, name: str, records: AsyncIterator[Record]) -> None:
    """Stream a list of records, as XML or JSON."""
    if wants_xml(call):
        await send_xml_records(call, status, f"{name}s", name, records)
    else:
        await call.answer_list(name, (_as_json(record) async for record in records), status)


async def send_xml_records(
    call: Call, status: HTTPStatus, root: str, name: str, records: AsyncIterator[Record]
) -> None:
    """Stream an XML element `root`, with a child `name` for each record."""

    async def parts() -> AsyncIterator[bytes]:
        yield as_xml(root, {}).removesuffix(b"/>") + b">"
        async for record in records:
            yield as_xml(name, record)
        yield f"</{etree.QName(root).localname}>".encode()

    await call.exchange.reply_in_parts(status, XML, parts())


async def as_async(items: Iterable[T]) -> AsyncIterator[T]:
    """Turn an iterable into an asynchronous one."""
    for item in items:
        yield item


def as_xml(root: str, content: Record) -> bytes:
    """Return an XML element `root` with this content."""
    return etree.tostring(_element(None, root, content), encoding="UTF-8")


def _element(parent: etree._Element | None, name: str, value: Value) -> etree._Element:
    """Build the element for a value. A name with no namespace inherits its parent's."""
    inherited = None if parent is None else etree.QName(parent).namespace
    namespace = etree.QName(name).namespace or inherited
    tag = etree.QName(namespace, etree.QName(name).localname).text
    declared = {} if namespace == inherited else {"nsmap": {None: namespace}}
    element = etree.Element(tag, **declared) if parent is None else etree.SubElement(parent, tag, **declared)  # type: ignore[arg-type]
    if not isinstance(value, Mapping):
        element.text = printable(str(value))
        if isinstance(value, Text):
            element.attrib.update(list(value.attributes.items()))
        return element
    for key, item in value.items():
        children = item if isinstance(item, list | tuple) else [item]
        for child in children:
            if child is not None:
                _element(element, key, child)
    return element


def _as_json(value: Value) -> object:
    """Return a value in ARC's JSON form: no namespaces, no None, and every scalar as text."""
    if isinstance(value, str | int):  # by far the commonest, and quick to tell
        return printable(str(value))
    if isinstance(value, Mapping):
        return {key.rpartition("}")[2]: _as_json(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return printable(str(value))
