"""GLUE 2.0 as LDIF, in the form that a resource BDII expects from a provider."""

from base64 import b64encode
from collections.abc import Iterator

from infoprovider.formats.glue2 import DIRAC_ENDPOINT, entities
from infoprovider.formats.glue2_entity import Attributes, Entity, EntityType, values
from infoprovider.formats.wording import timestamp
from infoprovider.model.summary import PoolSummary

BASE = "GLUE2GroupID=resource,o=glue"
"""The parent of the service's entry. The BDII creates it."""


def render(summary: PoolSummary, now: float) -> bytes:
    entries = ("".join(_line(name, value) for name, value in _entry(entity, summary)) for entity in entities(summary))
    return "\n".join(entries).encode()


def _entry(entity: Entity, summary: PoolSummary) -> Iterator[tuple[str, str]]:
    """Yield the names and values of one entity's LDAP entry."""
    own, base = entity.kind.glue_class, entity.kind.base_class
    yield "dn", _dn(entity)
    yield from (("objectClass", f"GLUE2{name}") for name in dict.fromkeys((base, own)))
    lifetime: Attributes = {"CreationTime": timestamp(summary.taken_at), "Validity": summary.valid_seconds}
    common: Attributes = {"Name": entity.name, "OtherInfo": entity.other_info_lines(), **lifetime}
    groups = [(base, {"ID": entity.id}), ("Entity", common), (base, entity.inherited), (own, entity.own)]
    for prefix, attributes in groups:
        yield from ((f"GLUE2{prefix}{name}", value) for name, value in values(attributes))
    yield from ((f"GLUE2{name}ForeignKey", value) for name, value in _foreign_keys(entity, summary))


def _foreign_keys(entity: Entity, summary: PoolSummary) -> Iterator[tuple[str, str]]:
    kind = entity.kind
    if entity.parent is None:
        yield "ServiceAdminDomain", summary.site_name
    elif kind.base_class == "Policy":
        yield kind.glue_class + entity.parent.kind.base_class, entity.parent.id
        yield from (("PolicyUserDomain", vo) for vo in entity.vos)
    else:
        for other in (entity.parent, *entity.links):
            # The schema has each link twice: between the base classes, and between the computing ones.
            # DIRAC skips a share that has the first kind of link to an endpoint.
            is_for_dirac = other.kind is EntityType.ENDPOINT and other.name == DIRAC_ENDPOINT
            if kind.has_base and not is_for_dirac:
                yield kind.base_class + other.kind.base_class, other.id
            yield kind.glue_class + other.kind.glue_class, other.id


def _dn(entity: Entity) -> str:
    parent = _dn(entity.parent) if entity.parent else BASE
    return f"GLUE2{entity.kind.base_class}ID={entity.id},{parent}"


def _line(name: str, value: str) -> str:
    """Return one line of LDIF.

    As RFC 2849 requires, a value is in base64 if it is not plain ASCII, or if its first or last character could be
    misread.
    """
    if value.isascii() and value.isprintable() and not value.startswith((" ", ":", "<")) and not value.endswith(" "):
        return f"{name}: {value}\n"
    return f"{name}:: {b64encode(value.encode()).decode()}\n"
