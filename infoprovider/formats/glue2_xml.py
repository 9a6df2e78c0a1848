"""GLUE 2.0 in the OGF's flat XML schema (GFD.209)."""

from collections.abc import Iterable

from lxml import etree

from infoprovider.formats.glue2 import entities
from infoprovider.formats.glue2_entity import Entity, EntityType, values
from infoprovider.formats.wording import timestamp
from infoprovider.model.summary import PoolSummary
from infoprovider.support.quoting import printable

NAMESPACE = "http://schemas.ogf.org/glue/2009/03/spec_2.0_r1"

_Children = Iterable[tuple[str, str]]


def render(summary: PoolSummary, now: float) -> bytes:
    root = etree.Element(_qualified("GLUE2"), nsmap={None: NAMESPACE})  # type: ignore[dict-item]
    stamp = {"CreationTime": timestamp(summary.taken_at), "Validity": str(summary.valid_seconds)}
    # In XML a policy must refer to a VO.
    found = [entity for entity in entities(summary) if entity.vos or entity.kind.base_class != "Policy"]
    found.sort(key=lambda entity: list(EntityType).index(entity.kind))
    domain = etree.SubElement(root, _qualified("AdminDomain"), stamp | {"BaseType": "Domain"})
    _fill(domain, [("ID", summary.site_name), ("Name", summary.site_name)], [("ServiceID", found[0].id)])
    for entity in found:
        base = {"BaseType": entity.kind.base_class} if entity.kind.has_base else {}
        element = etree.SubElement(root, _qualified(entity.kind.glue_class), stamp | base)
        _fill(element, values(entity.attributes()), _associations(entity, found))
    return etree.tostring(root, xml_declaration=True, encoding="UTF-8", pretty_print=True)


def _associations(entity: Entity, found: list[Entity]) -> _Children:
    """Yield the IDs that an entity refers to. The service refers to its children."""
    if entity.parent is None:
        linked = [other for other in found if other.parent is entity]
    else:
        linked = [*entity.links, entity.parent]
    yield from ((f"{other.kind.base_class}ID", other.id) for other in linked)
    if entity.kind.base_class == "Policy":
        yield from (("DomainID", vo) for vo in entity.vos)


def _fill(element: etree._Element, attributes: _Children, associations: _Children) -> None:
    """Add an entity's attributes to its element, and then its `Associations`."""
    _append(element, attributes)
    _append(etree.SubElement(element, _qualified("Associations")), associations)


def _append(element: etree._Element, children: _Children) -> None:
    for name, text in children:
        etree.SubElement(element, _qualified(name)).text = printable(text)


def _qualified(name: str) -> str:
    return f"{{{NAMESPACE}}}{name}"
