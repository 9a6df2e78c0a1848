"""A request from Globus RSL."""

import os
import re
from pathlib import Path

from gateway.client.request import STDERR, STDOUT, InputFiles, PathName, Request, inner_path, is_absolute, relation
from gateway.languages.rsl.attributes import relations
from gateway.languages.rsl.parser import parse
from gateway.languages.rsl.substitution import substitute
from gateway.languages.rsl.tree import Boolean, Specification


def from_rsl(text: str, folder: PathName = ".") -> Request:
    """An `executable` or `stdin` with a relative path is sent from `folder`, and `stdout` and `stderr` come back."""
    tree = parse(text)
    given = {each.key for each in relations(tree)}
    rsl, sent, results = text if isinstance(tree, Boolean) else f"&({text})", InputFiles(Path(folder)), {}
    if "directory" in given:
        unnamed = (name for name in ("stdout", "stderr") if name not in given)
        rsl += "".join(f"({name}=$(GLOBUS_CACHED_{name.upper()}))" for name in unnamed)
        return Request(rsl, names_directory=True)
    files = _own_files(substitute(tree, site_symbols(text)))
    for attribute in ("executable", "stdin"):
        # Otherwise the job fetches it, or the gateway says that it is missing.
        if attribute in files and os.path.isfile(sent.folder / files[attribute]):
            sent.add(inner_path(files[attribute]))
    for stream, usual in (("stdout", STDOUT), ("stderr", STDERR)):
        if stream not in given:
            rsl += relation(stream, [usual])
        elif stream in files:
            results[inner_path(files[stream])] = sent.folder / files[stream]
    return Request(rsl, sent.files, results=results)


def site_symbols(text: str) -> dict[str, str]:
    """Stand-ins for the variables that only a gateway can give a value: to the client, each is a path there."""
    return dict.fromkeys(re.findall(r"HOME|LOGNAME|SCRATCH_DIRECTORY|GLOBUS_\w+", text), "/site")


def _own_files(tree: Specification) -> dict[str, str]:
    """The attributes whose value is one relative path."""
    files = {}
    for each in relations(tree):
        match each.values:
            case (str(path),) if path and not is_absolute(path) and ":/" not in path:
                files[each.key] = path
    return files
