"""Reads gridgate.toml, and checks its tables against each other. `gateway.settings` defines each table."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec
import msgspec.inspect
from msgspec import field
from msgspec.structs import replace

from gateway.settings.accounting import AccountingSettings
from gateway.settings.gateway import GatewaySettings, LimitSettings
from gateway.settings.policy import PolicySettings, completed_vos
from gateway.settings.queues import QueueSettings, completed_queues
from gateway.settings.runtimes import RuntimeSettings, completed_runtimes
from gateway.settings.security import SecuritySettings, TokenSettings, completed_tokens
from gateway.settings.storage import StorageSettings
from infoprovider.model.site import Queue, Site
from infoprovider.model.source import SlotSource
from infoprovider.settings import InfoSettings, Name
from jobmanagers.backends import BACKENDS, AnyBackend
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.faults import did_you_mean
from jobmanagers.fork.backend import ForkSettings
from jobmanagers.slurm.settings import SlurmSettings


class ConfigError(Exception):
    """Something that the site's admin must fix. The message says what and how."""


class Config(msgspec.Struct, forbid_unknown_fields=True):
    """The whole settings file.

    A reload replaces the tables of the server's one `Config`. So keep this object, and read a table where you use it.
    """

    gateway: GatewaySettings = field(default_factory=GatewaySettings)
    security: SecuritySettings = SecuritySettings()
    tokens: TokenSettings = TokenSettings()
    limits: LimitSettings = LimitSettings()
    storage: StorageSettings = StorageSettings()
    accounting: AccountingSettings = AccountingSettings()
    fork: ForkSettings = ForkSettings()
    condor: CondorSettings = CondorSettings()
    slurm: SlurmSettings = SlurmSettings()
    info: InfoSettings = InfoSettings()
    runtimes: dict[str, RuntimeSettings] = {}
    """Once loaded: with those of `info.software`, which then has every one that is tied to machines."""
    vos: dict[Name, PolicySettings] = {}
    """Once loaded: by their names in lower case."""
    queues: dict[Name, QueueSettings] = {}
    """Once loaded: every queue with its manager, the default one first."""

    def update(self, new: "Config") -> list[str]:
        """Take over the tables of `new`, and return the names of those that differ."""
        changed = [name for name in self.__struct_fields__ if getattr(self, name) != getattr(new, name)]
        for name in self.__struct_fields__:
            setattr(self, name, getattr(new, name))
        return changed

    def all_backends(self) -> dict[str, AnyBackend]:
        """Return every back end by its name, whether it is enabled or not."""
        return {name: kind(getattr(self, name)) for name, kind in BACKENDS.items()}

    def backends(self) -> dict[str, AnyBackend]:
        """Return the back ends that take jobs."""
        return {name: backend for name, backend in self.all_backends().items() if backend.is_enabled}

    def head_node_backends(self) -> dict[str, AnyBackend]:
        """Return the back ends that run jobs on the head node, whether they are enabled or not."""
        return {name: backend for name, backend in self.all_backends().items() if backend.runs_on_head_node}

    def vo_policy(self, vo: str | None) -> PolicySettings | None:
        return self.vos.get(vo.lower()) if vo else None

    def user_lists(self) -> dict[str, tuple[str, ...]]:
        """Return each list of accounts and identities, by the name of its setting."""
        lists = {f"queues.{name}.users": queue.users or () for name, queue in self.queues.items()}
        for name, backend in self.all_backends().items():
            lists |= {f"{name}.{key}": users for key, users in backend.user_lists().items()}
        return lists

    def slot_sources(self) -> tuple[SlotSource, ...]:
        """Return where the info provider reads the slots of each batch system, that of the default queue first."""
        return tuple(filter(None, (backend.slot_source() for backend in self.backends().values())))

    def issuer_vos(self) -> tuple[str, ...]:
        """Return the VOs of the token issuers."""
        return tuple(dict.fromkeys(issuer.vo for issuer in self.tokens.issuers if issuer.vo))

    def site(self) -> Site:
        """Return the settings that the info provider publishes."""
        return Site(
            self.gateway.hostname,
            self.gateway.gram_port,
            self.gateway.https_port,
            queues=self._published_queues(on_head_node=False),
            fork_enabled=self.fork.enabled,
            runtimes=tuple(name for name, runtime in self.runtimes.items() if not runtime.attribute),
            head_node_queues=self._published_queues(on_head_node=True),
            retention_seconds=self.gateway.retention_seconds,
            takes_tokens=bool(self.tokens.issuers),
            support=self.info.support,
        )

    def _published_queues(self, *, on_head_node: bool) -> tuple[Queue, ...]:
        return tuple(
            Queue(
                name,
                queue.max_wall_seconds,
                queue.max_cpu_seconds,
                queue.max_cores,
                queue.max_memory_mib,
                queue.default_platform,
                queue.default_memory_mib,
                queue.default_wall_seconds,
                str(queue.manager),
                queue.partition,
                queue.max_count,
                is_restricted=queue.is_restricted,
            )
            for name, queue in self.queues.items()
            if queue.runs_on_head_node == on_head_node
        )


def load(path: Path | None) -> Config:
    """Read a settings file, or with None return the defaults. Raises `ConfigError`."""
    if path is None:
        return _completed(Config())
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _refuse_unknown_keys(tables, msgspec.inspect.type_info(Config), "")
        config = msgspec.convert(tables, Config, dec_hook=lambda _, text: _path(path.absolute().parent, text))
        state_dir = path.absolute().parent / config.gateway.state_dir
        return _completed(replace(config, gateway=replace(config.gateway, state_dir=state_dir)))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise ConfigError(f"{path}: {str(error).replace('`$.', '`')}") from None


def _path(folder: Path, text: object) -> Path:
    """Convert a setting to a path. A relative one starts at `folder`."""
    if not isinstance(text, str) or "\0" in text:
        raise TypeError("Expected a path in quotes")
    return folder / os.path.expanduser(text)


def _refuse_unknown_keys(value: Any, expected: msgspec.inspect.Type, table: str) -> None:
    """Raise ValueError for an unknown key, with a suggestion, which msgspec would not give."""
    match value, expected:
        case dict(), msgspec.inspect.StructType(fields=fields):
            known = {setting.name: setting.type for setting in fields}
            for key, item in value.items():
                if key not in known:
                    raise ValueError(f"unknown key {table}{key}{did_you_mean(key, known)}")
                _refuse_unknown_keys(item, known[key], f"{table}{key}.")
        case dict(), msgspec.inspect.DictType(value_type=item_type):
            for key, item in value.items():
                _refuse_unknown_keys(item, item_type, f"{table}{key}.")
        case list(), msgspec.inspect.VarTupleType(item_type=item_type):
            for item in value:
                _refuse_unknown_keys(item, item_type, table)


def _completed(config: Config) -> Config:
    """Check the settings against each other, and fill in the defaults that depend on others. Raises ValueError."""
    config.gateway.check()
    config.security.check()
    if config.accounting.apel_dir and not config.info.site_name:
        raise ValueError("accounting.apel_dir needs info.site_name, the name under which APEL knows the site")
    _check_user_lists(config)
    config = replace(config, **{name: backend.resolve().settings for name, backend in config.all_backends().items()})
    on_machines = [name for backend in config.backends().values() for name in backend.software()]
    runtimes = completed_runtimes(config.runtimes, config.info.software, on_machines)
    software = {name: runtime.attribute for name, runtime in runtimes.items() if runtime.attribute}
    config = replace(config, runtimes=runtimes, info=replace(config.info, software=software))
    config = replace(
        config,
        queues=completed_queues(config.queues, runtimes, config.all_backends()),
        gateway=replace(config.gateway, default_service=_default_service(config)),
        vos=completed_vos(config.vos, runtimes, config.all_backends()),
    )
    if config.info.vos is None:
        config = replace(config, info=replace(config.info, vos=config.issuer_vos()))
    return replace(config, tokens=completed_tokens(config.tokens, config.site()))


def _default_service(config: Config) -> str:
    """Return the job manager of the GRAM service `jobmanager`. Raises ValueError."""
    enabled = config.backends()
    on_head_node = [name for name, backend in enabled.items() if backend.runs_on_head_node]
    service = config.gateway.default_service or next(iter(on_head_node or enabled))
    if service not in enabled:
        raise ValueError(f"gateway.default_service is {service}, which this site does not have")
    return service


def _check_user_lists(config: Config) -> None:
    """Raise ValueError for an entry that is not an account, a certificate subject or a token's identity."""
    tokens = tuple(f"{issuer.url}," for issuer in config.tokens.issuers)
    for setting, users in config.user_lists().items():
        for user in users:
            if not (re.fullmatch(r"/.+|[^\s=,*:]+", user) or user.startswith(tokens)):
                kinds = "an account, a subject such as /O=Site/CN=Name, or ISSUER,SUBJECT with one of tokens.issuers"
                raise ValueError(f"{setting}: {user!r} can match nobody; write {kinds}")
