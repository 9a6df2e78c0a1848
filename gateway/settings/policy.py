"""What a site does to every job of a VO or a queue. These keys stand in `[vos.NAME]` and in `[queues.NAME]`."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from gateway.settings.runtimes import RuntimeSettings, VariableName, check_script
from gateway.settings.table import Positive, Table
from infoprovider.settings import AttributeName
from jobmanagers.backend import Backend
from jobmanagers.description import AttributeValue
from jobmanagers.faults import did_you_mean
from jobmanagers.slurm.settings import SlurmName
from jobmanagers.start_script import read_script

GroupName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*\Z")]


class PolicySettings(Table, frozen=True):
    """One table `[vos.NAME]`, and the same keys of a queue."""

    accounting_group: GroupName | None = None
    partition: SlurmName | None = None
    account: SlurmName | None = None
    qos: SlurmName | None = None
    """These three are for Slurm. Without an `account`, the `accounting_group` is used as one."""
    priority: Annotated[int, Meta(ge=-(10**6), le=10**6)] | None = None
    attributes: dict[AttributeName, AttributeValue] = {}
    """Further attributes for the job's record in the batch system."""
    environment: dict[VariableName, str] = {}
    runtimes: tuple[str, ...] = ()
    wrapper: Path | None = None
    """A shell script on the head node. It runs on the job's machine, with the job's command as its arguments."""
    max_waiting: Positive | None = None
    max_running: Positive | None = None

    def check(self, table: str, runtimes: Mapping[str, RuntimeSettings], backends: Mapping[str, Backend]) -> None:
        """Raise ValueError for a setting that could not be applied. `table` is the name of this one."""
        for name in self.runtimes:
            if name not in runtimes:
                raise ValueError(f'{table}.runtimes: there is no [runtimes."{name}"]{did_you_mean(name, runtimes)}')
        for name, value in self.attributes.items():
            if any(backend.is_reserved_attribute(name) for backend in backends.values()):
                raise ValueError(f"{table}.attributes: {name} is set by the gateway, or by another setting")
            if not isinstance(value, str) and not (math.isfinite(value) and abs(value) < 2**63):
                raise ValueError(f"{table}.attributes: {name} is not a number that a batch system can hold")
        if self.wrapper:
            check_script(f"{table}.wrapper", self.wrapper)
            if re.match(r"#!(?!.*\b(ba|da)?sh\b)", read_script(str(self.wrapper))):
                raise ValueError(f"{table}.wrapper: {self.wrapper} must be a script for sh or bash")


def completed_vos(
    vos: Mapping[str, PolicySettings], runtimes: Mapping[str, RuntimeSettings], backends: Mapping[str, Backend]
) -> dict[str, PolicySettings]:
    """Check the VOs' tables, and return them by their names in lower case. Raises ValueError."""
    completed: dict[str, PolicySettings] = {}
    for name, policy in vos.items():
        if name.lower() in completed:
            raise ValueError(f"vos.{name} is given twice; letter case is ignored")
        policy.check(f"vos.{name}", runtimes, backends)
        completed[name.lower()] = policy
    return completed
