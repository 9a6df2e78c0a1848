"""RSL that the user wrote. It is parsed once, and the gateway still gets the text, for its messages to point into."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Self

from gateway.client.rsl_writer import GENERATED, relation_text
from gateway.languages.rsl.attributes import relations
from gateway.languages.rsl.parser import parse
from gateway.languages.rsl.tree import Boolean, Specification, Value, canonical


@dataclass(frozen=True)
class UserRsl:
    """RSL as text and as a tree. More relations can be written after the text. By default it is empty."""

    text: str = "&"
    tree: Specification = Boolean("&", (), GENERATED)
    comes_last: bool = False  # it is sent after the request's other values, and so its environment wins over theirs

    @classmethod
    def parse(cls, text: str, *, comes_last: bool = False) -> Self:
        """Parse the RSL of one job. Raises `JobError`."""
        tree = parse(text)
        list(relations(tree))  # This refuses a choice or a multi-request.
        return cls(text if isinstance(tree, Boolean) else f"&({text})", tree, comes_last)

    def __contains__(self, attribute: str) -> bool:
        return any(relation.key == canonical(attribute) for relation in relations(self.tree))

    def site_symbols(self) -> dict[str, str]:
        """Return stand-ins for the variables that only a gateway can give a value. Each is a path at the site."""
        return dict.fromkeys(re.findall(r"HOME|LOGNAME|SCRATCH_DIRECTORY|GLOBUS_\w+", self.text), "/site")

    def without(self, attributes: Collection[str], is_replaced: Callable[[Value], bool] = lambda _: False) -> Self:
        """Return the RSL without these attributes, and without the `condor_submit` pairs that `is_replaced` picks.

        Each relation that stays keeps its line, so that the gateway's messages still point at the user's file.
        """
        keys = set(map(canonical, attributes))
        kept, pieces, line = [], ["&"], 1
        for relation in relations(self.tree):
            if relation.key in keys:
                continue
            values = tuple(pair for pair in relation.values if relation.key != "condorsubmit" or not is_replaced(pair))
            kept.append(replace(relation, values=values))
            pieces.append("\n" * (relation.place.line - line) + relation_text(kept[-1]))
            line += pieces[-1].count("\n")
        if kept == list(relations(self.tree)):
            return self
        return replace(self, text="".join(pieces), tree=Boolean("&", tuple(kept), self.tree.place))
