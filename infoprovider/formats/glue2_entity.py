"""A GLUE 2.0 entity, and how its ID is made."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from hashlib import sha256
from typing import Any

Attributes = Mapping[str, str | int | Sequence[str] | None]

BOOLEANS = {True: "true", False: "false", None: "undefined"}


class EntityType(Enum):
    """A GLUE class and the class that it extends, in the order of an XML document."""

    SERVICE = "ComputingService", "Service"
    ENDPOINT = "ComputingEndpoint", "Endpoint"
    SHARE = "ComputingShare", "Share"
    MANAGER = "ComputingManager", "Manager"
    ENVIRONMENT = "ExecutionEnvironment", "Resource"
    ACCESS_POLICY = "AccessPolicy", "Policy"
    MAPPING_POLICY = "MappingPolicy", "Policy"
    BENCHMARK = "Benchmark", "Benchmark"
    APPLICATION = "ApplicationEnvironment", "ApplicationEnvironment"

    def __init__(self, glue_class: str, base_class: str) -> None:
        self.glue_class = glue_class
        self.base_class = base_class
        self.has_base = base_class != glue_class


@dataclass(frozen=True, eq=False)
class Entity:
    """One GLUE object: a service, an endpoint, a share and so on."""

    kind: EntityType
    id: str
    name: str
    parent: "Entity | None" = None
    links: Sequence["Entity"] = ()
    """The related entities, other than the parent."""
    inherited: Attributes = field(default_factory=dict)
    """The attributes of the base class."""
    own: Attributes = field(default_factory=dict)
    other_info: Mapping[str, object] = field(default_factory=dict)
    vos: Sequence[str] = ()
    """The VOs that a policy names, or that a share is kept for."""

    def other_info_lines(self) -> list[str]:
        return [f"{key}={value}" for key, value in self.other_info.items()]

    def attributes(self) -> Attributes:
        """Return all the attributes, in the order of an XML element."""
        return {"ID": self.id, "Name": self.name, "OtherInfo": self.other_info_lines(), **self.inherited, **self.own}

    def child(self, kind: EntityType, *name_parts: str, **fields: Any) -> "Entity":
        """Return a new entity under this one. Its name and ID are made from the `name_parts` that are not empty."""
        parts = [part for part in name_parts if part]
        return Entity(kind, self.child_id(kind, *map(id_part, parts)), " ".join(parts), self, **fields)

    def child_id(self, kind: EntityType, *id_parts: str) -> str:
        """Return the ID of an entity under this one."""
        return ":".join(["urn:ogf", kind.glue_class, self.id.split(":", 3)[3], *id_parts])


def values(attributes: Attributes) -> Iterator[tuple[str, str]]:
    """Yield a name and a text for each value. An unknown value (None) is left out, never invented."""
    for name, value in attributes.items():
        if isinstance(value, str | int):
            yield name, str(value)
        elif value is not None:
            yield from ((name, item) for item in value)


def id_part(text: str, longest: int = 32) -> str:
    """Return the text if it can be part of an ID, or else a digest of it.

    The schema allows few characters in an ID, and slapd limits its length.
    """
    return text if re.fullmatch(rf"[A-Za-z0-9_.-]{{1,{longest}}}", text) else sha256(text.encode()).hexdigest()[:16]
