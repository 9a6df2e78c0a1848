"""Resolve a platform name, from a request or from a queue's `default_platform`, to the machines that it selects."""

from collections.abc import Collection, Mapping, Set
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

ANY_PLATFORM = "any"


@dataclass(frozen=True)
class Selection:
    """The machines that a name selects.

    These are `platforms` if there are any. Otherwise they are the machines that match each non-empty field.
    """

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
    if word == ANY_PLATFORM:
        return Selection()
    named = frozenset(platform for platform in present if word in _own_names(platform))
    if named:
        return Selection(named)
    # Other names must resolve without any machine's ad, since the pool may be unreachable, or may gain machines.
    arches = ARCHITECTURES | {platform.arch for platform in present}
    if normal_arch(word) in arches:
        return Selection(arch=normal_arch(word))
    system, _, arch = word.partition("-")
    if arch:
        arch = normal_arch(arch)
        if arch not in arches:
            return None
    if normal_os_family(system) in OS_FAMILIES | {platform.os_family for platform in present}:
        return Selection(os_family=normal_os_family(system), arch=arch)
    if release_clause(system):
        return Selection(release=system, arch=arch)
    return None


def select_with_arch(name: str, present: Set[Platform], default_arches: Collection[str]) -> list[Platform] | None:
    """Return the platforms that a name selects, or None if it names none. A family alone keeps the default arches."""
    if (selection := select(name, present)) is None:
        return None
    has_arch = selection.platforms or selection.arch or name.lower() == ANY_PLATFORM
    return [each for each in present if selection.includes(each) and (has_arch or each.arch in default_arches)]


def platform_requirements(name: str, present: Set[Platform], published: Mapping[str, str]) -> str | None:
    """Return a ClassAd clause for the machines that `name` selects, or None if it names no platform.

    `published` maps each platform's full name to the requirements that select it.
    """
    # A platform with only absent machines has no published requirements, so its names resolve as if it were not there.
    usable = {known for known in present if known.name in published or name.lower() not in _own_names(known)}
    selection = select(name, usable)
    if selection is None:
        return None
    if selection.platforms:
        return either([f"({published[platform.name]})" for platform in sorted(selection.platforms)])
    clauses = []
    if selection.os_family:
        clauses.append(os_family_clause(selection.os_family))
    if clause := release_clause(selection.release):
        clauses.append(clause)
    if selection.arch:
        clauses.append(arch_clause(selection.arch))
    return " && ".join(clauses)


def _own_names(platform: Platform) -> set[str]:
    """Return the names of the platform's release and distribution, with and without its architecture.

    The family's name is not among them, because it also selects machines that the gateway has not seen yet.
    """
    systems = {platform.name.rpartition("-")[0], platform.os_name} - {platform.os_family}
    return systems | {f"{system}-{platform.arch}" for system in systems}
