"""Which machines a platform's name selects, in a request or in a queue's `default_platform`."""

from collections.abc import Mapping, Set

from infoprovider.platforms import (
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


def platform_requirements(name: str, present: Set[Platform], published: Mapping[str, str]) -> str | None:
    """Return a ClassAd clause for the machines that `name` selects, or None if it names no platform.

    A name is a system, an architecture or `system-architecture`, where a system is a family, distribution or release.
    `present` are the pool's platforms, and `published` are the requirements that select each, by its full name.
    """
    word = name.lower()
    clauses = [
        f"({published[each.name]})" for each in sorted(present) if each.name in published and word in _own_names(each)
    ]
    if clauses:
        return either(clauses)
    return _from_name_alone(word, present)


def _own_names(platform: Platform) -> set[str]:
    """The names that say more than its family, which also stands for machines that the gateway has yet to see."""
    systems = {platform.name.rpartition("-")[0], platform.os_name} - {platform.os_family}
    return systems | {f"{system}-{platform.arch}" for system in systems}


def _from_name_alone(word: str, present: Set[Platform]) -> str | None:
    """A clause that needs no machine's ad, since the pool may not be in view, or may grow."""
    arches = ARCHITECTURES | {each.arch for each in present}
    if normal_arch(word) in arches:
        return arch_clause(normal_arch(word))
    system, _, arch = word.partition("-")
    if normal_os_family(system) in OS_FAMILIES | {each.os_family for each in present}:
        clause: str | None = os_family_clause(normal_os_family(system))
    else:
        clause = release_clause(system)
    if not clause or not arch:
        return clause
    if normal_arch(arch) not in arches:
        return None
    return f"{clause} && {arch_clause(normal_arch(arch))}"
