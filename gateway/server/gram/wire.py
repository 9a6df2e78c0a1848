"""GRAM's messages. They look like HTTP, but clients need the headers in a fixed order, and a message in one write."""

import re
from collections.abc import Mapping
from http import HTTPStatus
from importlib.metadata import version

from gateway.net.stream import Stream

MAX_BODY = 63_999  # bytes; the size of the client library's buffer
_MAX_HEAD = 4096
_MAX_VALUE = 2000  # characters; a message must fit in one TLS record
_FIELD = re.compile(rb'(?:([\w-]+): ?)?(?:"((?>(?:[^"\\]+|\\.)*))"|([^\r\n"]*+))\r\n', re.DOTALL)

Fields = Mapping[str, int | str | None]

# globusrun -j prints these.
VERSION = {"version": f"{version('gridgate')} (0-0)", "toolkit-version": f"gridgate {version('gridgate')}"}


class Malformed(ValueError):
    """What the peer sent is not valid GRAM or GSI."""


class TooLarge(Malformed):
    """A message's body is longer than `MAX_BODY`."""


async def read_message(stream: Stream) -> tuple[str, bytes]:
    """Read a request or a reply, and return its start line and its body."""
    try:
        head = (await stream.read_through(b"\r\n\r\n", _MAX_HEAD)).decode("latin-1")
    except ValueError as error:
        raise Malformed(str(error)) from None
    declared = re.search(r"\r\ncontent-length: *([0-9]{1,18}) *\r\n", head, re.IGNORECASE)
    length = int(declared[1]) if declared else 0
    if length > MAX_BODY:
        raise TooLarge(f"a message of {length} bytes is over the limit of {MAX_BODY}")
    return head.partition("\r\n")[0], await stream.read(length)


async def read_request(stream: Stream) -> tuple[str, dict[str, bytes]]:
    """Read a request, and return its target and its fields."""
    start, body = await read_message(stream)
    if not (request := re.fullmatch(r"POST (\S+) HTTP/1\.[01]", start)):
        raise Malformed(f"{start[:80]!r} is not a GRAM request")
    return request[1], parse_body(body)


def parse_body(body: bytes) -> dict[str, bytes]:
    """Return a body's fields. A query's command has no name, so its key is the empty string."""
    fields, position, body = {}, 0, body.rstrip(b"\0")
    while position < len(body):
        if not (field := _FIELD.match(body, position)):
            raise Malformed(f"the body cannot be read from byte {position}")
        name, quoted, bare = field.groups(b"")
        value = bare or re.sub(rb"\\(.)", rb"\1", quoted, flags=re.DOTALL)
        if name or value:
            fields[name.decode()] = value
        position = field.end()
    return fields


def body(bare: Fields, quoted: Fields | None = None) -> bytes:
    """Return a message's body, without the fields that are None.

    Clients need the standard fields to be bare and in order, and the extensions to be quoted.
    """
    lines = [f"{name}: {value}" for name, value in {"protocol-version": 2, **bare}.items() if value is not None]
    for name, value in (quoted or {}).items():
        if value is not None:
            escaped = re.sub(r'["\\]', r"\\\g<0>", str(value))
            lines.append(f'{name}: "{escaped}"' if name else f'"{escaped}"')
    return "".join(f"{line}\r\n" for line in lines).encode(errors="replace") + b"\0"


def brief(text: str) -> str | None:
    """Return the text shortened and safe for a client to print, or None if it is empty."""
    return "".join(c if c.isprintable() else " " for c in text[:_MAX_VALUE]) or None


def reply(bare: Fields | None = None, quoted: Fields | None = None, status: HTTPStatus = HTTPStatus.OK) -> bytes:
    """Return a whole reply, with the fields as `body` takes them. With no fields, it has no body."""
    return _message(f"HTTP/1.1 {status.value} {status.phrase}", body(bare, quoted) if bare else b"")


def request(host: str, target: str, content: bytes) -> bytes:
    """Return a whole request."""
    return _message(f"POST {target} HTTP/1.1\r\nHost: {host}", content)


def _message(start: str, content: bytes) -> bytes:
    head = f"{start}\r\nContent-Type: application/x-globus-gram\r\nContent-Length: {len(content)}\r\n\r\n"
    return head.encode() + content
