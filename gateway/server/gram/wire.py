"""GRAM's messages. They look like HTTP, but its clients need the headers in one order and the whole in one write."""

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
    pass


class TooLarge(Malformed):
    pass


async def read_message(stream: Stream) -> tuple[str, bytes]:
    """The start line and the body."""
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
    """The target and the fields."""
    start, body = await read_message(stream)
    if not (request := re.fullmatch(r"POST (\S+) HTTP/1\.[01]", start)):
        raise Malformed(f"{start[:80]!r} is not a GRAM request")
    return request[1], parse_body(body)


def parse_body(body: bytes) -> dict[str, bytes]:
    """A query's command is a value with no name."""
    fields, position, body = {}, 0, body.rstrip(b"\0")
    while position < len(body):
        if not (field := _FIELD.match(body, position)):
            raise Malformed(f"the body cannot be read from byte {position}")
        value = field[3] if field[2] is None else re.sub(rb"\\(.)", rb"\1", field[2], flags=re.DOTALL)
        if field[1] or value:
            fields[(field[1] or b"").decode()] = value
        position = field.end()
    return fields


def body(bare: Fields, quoted: Fields | None = None) -> bytes:
    """The standard fields must be bare and in order; extensions must be quoted."""
    lines = [f"{name}: {value}" for name, value in {"protocol-version": 2, **bare}.items() if value is not None]
    for name, value in (quoted or {}).items():
        if value is not None:
            escaped = re.sub(r'["\\]', r"\\\g<0>", str(value))
            lines.append(f'{name}: "{escaped}"' if name else f'"{escaped}"')
    return "".join(f"{line}\r\n" for line in lines).encode(errors="replace") + b"\0"


def brief(text: str) -> str | None:
    """Text for a client to print."""
    return "".join(c if c.isprintable() else " " for c in text[:_MAX_VALUE]) or None


def reply(content: bytes = b"", status: HTTPStatus = HTTPStatus.OK) -> bytes:
    return _message(f"HTTP/1.1 {status.value} {status.phrase}", content)


def request(host: str, target: str, content: bytes) -> bytes:
    return _message(f"POST {target} HTTP/1.1\r\nHost: {host}", content)


def _message(start: str, content: bytes) -> bytes:
    return (
        f"{start}\r\nContent-Type: application/x-globus-gram\r\nContent-Length: {len(content)}\r\n\r\n".encode()
        + content
    )
