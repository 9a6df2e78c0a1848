"""The tables `[runtimes.NAME]`: the runtime environments that the site offers."""

import re
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from gateway.settings.table import Table
from infoprovider.settings import AttributeName
from jobmanagers.start_script import read_script

VariableName = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*\Z")]

_ALWAYS_OFFERED = "ENV/PROXY"  # asks ARC to give the job its proxy; here every job gets it
_NOT_IN_ADS = "OnlyInSlurm"  # no HTCondor machine has this attribute, so none has such software


class RuntimeSettings(Table, frozen=True):
    """One runtime environment. An empty table is a label that every machine has."""

    attribute: AttributeName | None = None
    """Only machines with this attribute have it. The value is its version there, or true."""
    environment: dict[VariableName, str] = {}
    script: Path | None = None
    """A bash script on the head node, which is sourced on the job's machine before the job."""


def completed_runtimes(
    runtimes: Mapping[str, RuntimeSettings], software: Mapping[str, str], on_machines: Iterable[str] = ()
) -> dict[str, RuntimeSettings]:
    """Return every runtime environment, with those of `info.software`. Raises ValueError.

    `on_machines` are those that a back end's own settings tie to machines. Each may have a table too.
    """
    completed = {name: RuntimeSettings(attribute) for name, attribute in software.items()}
    for name, runtime in runtimes.items():
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.+/-]*", name):
            raise ValueError(f"runtimes: {name!r} must have only letters, digits and the signs _ . + / -")
        if name.lower() in map(str.lower, completed):
            raise ValueError(f'runtimes."{name}" is offered twice, here or in info.software; letter case is ignored')
        if runtime.script:
            check_script(f'runtimes."{name}".script', runtime.script)
        completed[name] = runtime
    for name in on_machines:
        name = next((known for known in completed if known.lower() == name.lower()), name)
        runtime = completed.get(name, RuntimeSettings())
        completed[name] = replace(runtime, attribute=runtime.attribute or _NOT_IN_ADS)
    if _ALWAYS_OFFERED not in map(str.upper, completed):
        completed[_ALWAYS_OFFERED] = RuntimeSettings()
    return completed


def check_script(setting: str, path: Path) -> None:
    """Raise ValueError unless the accounts that run jobs will be able to use the script."""
    try:
        read_script(str(path))
    except ValueError as error:
        raise ValueError(f"{setting}: {error}") from None
    if not path.stat().st_mode & stat.S_IROTH:
        raise ValueError(f"{setting}: every account must be able to read {path}")
