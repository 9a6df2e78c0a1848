"""The table `[accounting]`."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from gateway.settings.table import Table
from infoprovider.settings import Seconds

MessageKind = Literal["jobs", "summaries", "sync"]


class AccountingSettings(Table, frozen=True):
    """What is recorded of each job, and where it is reported."""

    apel_dir: Path | None = None
    """The outgoing queue of SSM, APEL's sender."""
    apel_seconds: Seconds = 3600
    apel_messages: Annotated[tuple[MessageKind, ...], Meta(min_length=1)] = ("jobs", "summaries", "sync")
    trace_days: Annotated[int, Meta(ge=1, le=10_000)] = 180
    usage_days: Annotated[int, Meta(ge=31, le=10_000)] = 400
    """How long a month's usage records are kept after that month has ended."""
