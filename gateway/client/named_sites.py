"""The user's own names for gateways, from sites.toml."""

import os
import re
from pathlib import Path

from jobmanagers.faults import Cause, JobError, using_file

SITE_NAME = r"[A-Za-z0-9_-]+"


def sites_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "gridgate", "sites.toml")


def named_sites() -> dict[str, str]:
    """Return the URL for each name, in lower case. The file may be missing. Raises `JobError` if it is malformed."""
    if not os.path.exists(path := sites_file()):
        return {}
    import tomllib

    example = 'each line is like lab = "https://ce.example.org:8443"'
    try:
        with using_file("cannot read", path):
            sites = tomllib.loads(path.read_text("utf-8-sig", "replace"))
    except tomllib.TOMLDecodeError as error:
        raise JobError(Cause.SYNTAX, f"{path}: {error}; {example}") from None
    for name, url in sites.items():
        if not (isinstance(url, str) and re.fullmatch(SITE_NAME, name)):
            raise JobError(Cause.BAD_VALUE, f"{path}: {name}: {example}, with only letters, digits, - and _ in a name")
    return {name.lower(): url for name, url in sites.items()}
