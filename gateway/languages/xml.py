"""Parses untrusted XML from a client."""

from lxml import etree

from jobmanagers.faults import Cause, JobError

_MAX_NAMESPACES = 32
_MAX_NAMESPACE_LENGTH = 256


def parse_xml(data: bytes) -> etree._Element:
    """Parse XML and return its root. Raises `JobError` for bad XML, a document type, or excessive namespaces."""
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, load_dtd=False, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        raise JobError(Cause.SYNTAX, f"this is not well-formed XML: {error.msg[:300]}") from None
    if root.getroottree().docinfo.doctype:  # type: ignore[union-attr]
        raise JobError(Cause.SYNTAX, "the XML may not have a document type or entities")
    # A namespace is copied into the name of every element that has it, and the root's into every job's description.
    declared = etree.iterwalk(root, events=("start-ns",))
    if len(root.nsmap) > _MAX_NAMESPACES or any(len("".join(pair)) > _MAX_NAMESPACE_LENGTH for _, pair in declared):
        raise JobError(Cause.SYNTAX, "the XML has too many namespaces, or one that is too long")
    return root


def xml_in(body: bytes) -> bytes | None:
    """Return the body, ready to parse, if it is XML, and otherwise None.

    Content-Type does not help: ARC's clients send none, and HTCondor always says JSON.
    """
    if body.startswith((b"\xff\xfe<\0", b"\xfe\xff\0<")):
        return body
    text = body.removeprefix(b"\xef\xbb\xbf").lstrip()
    return text if text.startswith(b"<") else None
