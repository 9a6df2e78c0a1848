"""Deletes some files of a job's directory and keeps others, minding symbolic links. These calls block on the disk."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gateway.agent.folders import remove_tree

_MAX_LINKS = 40  # that Linux follows in one path


def delete(session: str, paths: Iterable[str], *, keep: Iterable[str]) -> None:
    """Delete these files and folders, except what is in `keep` or its links lead to. The directory itself stays."""
    if os.path.islink(session):
        return
    top = os.path.realpath(session)

    def below_top(paths: Iterable[str]) -> list[str]:
        return [os.path.normpath(os.path.join(top, os.path.relpath(path, session))) for path in paths]

    kept = _with_link_targets(top, below_top(keep))
    parents = {top, *(str(parent) for path in kept for parent in Path(path).parents)}
    pending = [path for path in below_top(paths) if _is_within(path, top) and not _is_behind_link(path)]
    while pending:
        path = pending.pop()
        with suppress(OSError):
            if path not in kept and path not in parents:
                remove_tree(path)
            elif path not in kept and not os.path.islink(path):
                pending += [os.path.join(path, name) for name in os.listdir(path)]


def _is_within(path: str, top: str) -> bool:
    return f"{path}/".startswith(f"{top}/")


def _is_behind_link(path: str) -> bool:
    return os.path.realpath(os.path.dirname(path)) != os.path.dirname(path)


def _with_link_targets(top: str, paths: Iterable[str]) -> set[str]:
    """Return the paths, with every path below `top` that a link in them, or under them, needs."""
    kept: set[str] = set()
    pending = [(path, 0) for path in paths]  # each with the number of links that led to it
    while pending:
        path, links = pending.pop()
        path = os.path.normpath(path)
        if path in kept or links > _MAX_LINKS or not _is_within(path, top):
            continue
        kept.add(path)
        with suppress(OSError):
            if link := next((each for each in (*reversed(Path(path).parents), Path(path)) if each.is_symlink()), None):
                pending.append((os.path.join(link.parent, os.readlink(link), os.path.relpath(path, link)), links + 1))
                if os.path.exists(path):
                    pending.append((os.path.realpath(path), 0))
            elif os.path.isdir(path):
                with os.scandir(path) as entries:
                    pending += [(entry.path, 0) for entry in entries if entry.is_symlink() or entry.is_dir()]
    return kept
