"""Encodes typed values as JSON (`encode`, `decode`) or as MessagePack (`pack`, `unpack`).

Messages to and from an agent use MessagePack, because it carries the bytes of files unchanged.
"""

from collections.abc import Hashable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import msgspec

T = TypeVar("T")

encode = msgspec.json.Encoder(enc_hook=str).encode
pack = msgspec.msgpack.Encoder(enc_hook=str).encode


def decode(data: bytes | str, kind: type[T]) -> T:
    return cast(T, _decoder(msgspec.json, cast(Hashable, kind)).decode(data))


def unpack(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    return cast(T, _decoder(msgspec.msgpack, cast(Hashable, kind)).decode(data))


@cache
def _decoder(notation: ModuleType, kind: Any) -> Any:
    return notation.Decoder(kind, dec_hook=lambda _, text: Path(text))
