"""The summary as JSON: the whole model, except the fields that only matching or the status page needs."""

from dataclasses import fields

import msgspec

from infoprovider.model.summary import PoolSummary

_LEFT_OUT = ("classes", "class_attributes", "has_other_uid_domain", "cluster", "use_history")
_PUBLISHED = [field.name for field in fields(PoolSummary) if field.name not in _LEFT_OUT]


def render(summary: PoolSummary, now: float) -> bytes:
    return msgspec.json.format(msgspec.json.encode(_document(summary, now))) + b"\n"


def _document(summary: PoolSummary, now: float) -> dict[str, object]:
    document = {"age_seconds": int(summary.age(now))} | {name: getattr(summary, name) for name in _PUBLISHED}
    return document | {"batch_systems": [_document(pool, now) for pool in summary.batch_systems]}


def parse(document: bytes) -> PoolSummary:
    return msgspec.json.decode(document, type=PoolSummary)
