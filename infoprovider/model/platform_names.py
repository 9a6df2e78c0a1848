"""Which machines a platform's name selects, in a request or in a queue's `default_platform`."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from infoprovider.model.platforms import (
    ARCHITECTURES,
    OS_FAMILIES,
    Platform,
    arch_clause,
    either,
    normal_arch,
    normal_os_family,
    os_family_clause,
    release_clause,
)


@dataclass(frozen=True)
class Selection:
    """What a name stands for: some of the pool's platforms, or else any machine that has the other fields."""

    platforms: frozenset[Platform] = frozenset()
    os_family: str = ""
    release: str = ""
    arch: str = ""

    def includes(self, platform: Platform) -> bool:
        if self.platforms:
            return platform in self.platforms
        return (
            self.os_family in ("", platform.os_family)
            and self.release in ("", platform.release)
            and self.arch in ("", platform.arch)
        )


def select(name: str, present: Set[Platform]) -> Selection | None:
    """Resolve a name against the pool's platforms. Return None if it names no platform.

    A name is a system, an architecture or `system-architecture`, where a system is a family, distribution or release.
    """
    word = name.lower()
    if named := frozenset(each for each in present if word in _own_names(each)):
        return Selection(named)
    # The rest needs no machine's ad, since the pool may not be in view, or may grow.
    arches = ARCHITECTURES | {each.arch for each in present}
    if normal_arch(word) in arches:
        return Selection(arch=normal_arch(word))
    system, _, arch = word.partition("-")
    if arch:
        arch = normal_arch(arch)
        if arch not in arches:
            return None
    if normal_os_family(system) in OS_FAMILIES | {each.os_family for each in present}:
        return Selection(os_family=normal_os_family(system), arch=arch)
    if release_clause(system):
        return Selection(release=system, arch=arch)
    return None


def platform_requirements(name: str, present: Set[Platform], published: Mapping[str, str]) -> str | None:
    """Return a ClassAd clause for the machines that `name` selects, or None if it names no platform.

    `published` are the requirements that select each platform, by its full name.
    """
    # A platform of absent machines alone has no requirements published, so its own names mean nothing special.
    usable = {each for each in present if each.name in published or name.lower() not in _own_names(each)}
    selection = select(name, usable)
    if selection is None:
        return None
    if selection.platforms:
        return either([f"({published[each.name]})" for each in sorted(selection.platforms)])
    clauses = []
    if selection.os_family:
        clauses.append(os_family_clause(selection.os_family))
    if clause := release_clause(selection.release):
        clauses.append(clause)
    if selection.arch:
        clauses.append(arch_clause(selection.arch))
    return " && ".join(clauses)


def _own_names(platform: Platform) -> set[str]:
    """The names that say more than its family, which also stands for machines that the gateway has yet to see."""
    systems = {platform.name.rpartition("-")[0], platform.os_name} - {platform.os_family}
    return systems | {f"{system}-{platform.arch}" for system in systems}
