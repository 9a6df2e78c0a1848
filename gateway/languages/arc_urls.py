"""ARC's URLs, which carry options: `davs://host;cache=no/path:checksumtype=adler32:checksumvalue=0a1b2c3d`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gateway.languages.notes import Notes
from gateway.model.checksums import parse_checksum
from gateway.model.request import Ending, Transfer
from jobmanagers.faults import Cause, JobError

Options = Iterable[tuple[str, str]]

_URL = re.compile(
    r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]+)://(?P<host>[^/;]*)(?P<options>;[^/]*)?(?P<path>/.*)?", re.DOTALL
)
_METADATA = re.compile(r":(checksumtype|checksumvalue|guid)=([^:]*)\Z")
# fmt: off
_READ = (
    "checksumtype", "checksumvalue", "checksum", "overwrite", "preserve", "failureallowed", "exec", "delegationid",
    "cache",
)
# These tune ARC's own cache and transfers. The file that arrives is the same without them.
_TUNING = (
    "readonly", "local", "threads", "blocksize", "tcpnodelay", "httpgetpartial", "httpputpartial", "autodir",
    "relativeuri", "protocol", "transferprotocol", "rucioaccount", "accesslatency", "guid", "mandatory",
)
# fmt: on


@dataclass(frozen=True)
class Remote:
    """A file on another host, with the options that its URL had."""

    url: str
    mirrors: tuple[str, ...] = ()
    checksum: str | None = None
    overwrite: bool = True
    optional: bool = False
    when: tuple[Ending, ...] = (Ending.SUCCESS,)
    is_executable: bool = False
    delegation: str | None = None
    may_be_cached: bool = True

    def with_mirrors(self, copies: Sequence["Remote"], notes: Notes) -> "Remote":
        """Add other places of the same file. A checksum that is given for one holds for all. Raises `JobError`."""
        checksums = list(dict.fromkeys(each.checksum for each in (self, *copies) if each.checksum))
        if len({checksum.partition(":")[0] for checksum in checksums}) < len(checksums):
            raise JobError(Cause.BAD_VALUE, f"{self.url[:200]}: the copies of this file have different checksums")
        for checksum in checksums[1:]:
            notes.add(f"the checksum {checksum} is ignored, because {checksums[0]} is verified")
        mirrors = (url for copy in copies for url in (copy.url, *copy.mirrors))
        return replace(self, mirrors=(*self.mirrors, *mirrors), checksum=next(iter(checksums), None))

    def fetch(self, path: str) -> Transfer:
        """Return the transfer that brings the file to `path`."""
        transfer = Transfer("file_stage_in", self.url, path, self.mirrors, self.checksum, optional=self.optional)
        return replace(transfer, may_be_cached=self.may_be_cached)

    def deliver(self, path: str) -> Transfer:
        """Return the transfer that sends `path` there. A path that ends in a slash is a folder."""
        if self.mirrors:
            raise JobError(Cause.UNSUPPORTED, f"{self.url[:200]}: this site cannot register an output at a location")
        return Transfer("file_stage_out", path, self.url, (), self.checksum, self.overwrite, self.optional, self.when)


def is_remote(location: str) -> bool:
    """Tell whether this names a file on another host. Anything else is on the client."""
    return _URL.fullmatch(location) is not None and not location.lower().startswith("file:")


def read_remote(url: str, more: Options, notes: Notes) -> Remote:
    """Read a URL, and the options that are given beside it. Raises `JobError`."""
    plain, own = _split(url)
    given = [(name.strip().lower(), value.strip()) for name, value in (*own, *more)]
    options = dict(given)
    for name, value in given:
        _check_option(plain, name, value, notes)

    def is_set(name: str, default: str = "no") -> bool:
        word = options.get(name, default).lower()
        if word not in ("yes", "no"):
            raise JobError(Cause.BAD_VALUE, f"{plain[:200]}: the option {name} must be yes or no, not {word[:60]!r}")
        return word == "yes"

    remote = Remote(
        url=plain,
        checksum=_checksum(options),
        overwrite=is_set("overwrite", "yes"),
        optional=is_set("failureallowed"),
        when=tuple(Ending) if is_set("preserve") else (Ending.SUCCESS,),
        is_executable=is_set("exec"),
        delegation=options.get("delegationid"),
        may_be_cached=options.get("cache", "").lower() != "no",
    )
    copies = [_read_copy(value, options) for name, value in given if name == "location"]
    return remote.with_mirrors(copies, notes)


def _read_copy(url: str, file_options: dict[str, str]) -> Remote:
    """Read the value of a `location` option, of whose own options only the checksum counts."""
    plain, own = _split(url)
    return Remote(plain, checksum=_checksum({"checksum": file_options.get("checksum", ""), **dict(own)}))


def _checksum(options: dict[str, str]) -> str | None:
    if "checksumvalue" not in options or options.get("checksum") == "no":
        return None
    return parse_checksum(options.get("checksumtype", ""), options["checksumvalue"])


def option(text: str) -> tuple[str, str]:
    """Split NAME=VALUE."""
    name, _, value = text.partition("=")
    return name, value


def _split(url: str) -> tuple[str, list[tuple[str, str]]]:
    """Return the URL as other programs read it, and its options."""
    parts = _URL.fullmatch(url)
    if not parts or not is_remote(url):
        raise JobError(Cause.BAD_VALUE, f"{url[:200]!r} is not the URL of a file on another host")
    path = parts["path"] or ""
    options = [option(text) for text in (parts["options"] or "").split(";") if text]
    for _ in range(3):
        if metadata := _METADATA.search(path):
            options.append((metadata[1], metadata[2]))
            path = path[: metadata.start()]
    return f"{parts['scheme'].lower()}://{parts['host']}{path}", options


def _check_option(url: str, name: str, value: str, notes: Notes) -> None:
    """Refuse an option that would change the result and cannot be honoured. Note one that changes nothing."""
    reserves_space = name == "spacetoken" and url.startswith("srm:")
    encrypts_data = name in ("secure", "encryption") and value != "no" and url.startswith(("gsiftp:", "ftp:"))
    if reserves_space or encrypts_data:
        raise JobError(Cause.UNSUPPORTED, f"{url[:200]}: the option {name} cannot be honoured by this site")
    if name not in (*_READ, "location"):
        notes.ignored("a URL's options", name, () if name in _TUNING else _READ)
