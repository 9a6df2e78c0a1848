"""Typed values as JSON, for the store and between the gateway's processes."""

from collections.abc import Hashable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

T = TypeVar("T")

encode = msgspec.json.Encoder(enc_hook=str).encode


def decode(data: bytes | str | msgspec.Raw, kind: type[T]) -> T:
    value: T = _decoder(cast(Hashable, kind)).decode(data)
    return value


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, dec_hook=lambda _, text: Path(text))
