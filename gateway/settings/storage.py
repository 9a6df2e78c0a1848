"""The table `[storage]`."""

from typing import Annotated

from msgspec import Meta

from gateway.settings.table import Positive, Table
from infoprovider.settings import Seconds
from jobmanagers.transfer_tool import TransferTool

NATIVE_SCHEMES = ("dav", "davs", "file", "http", "https")


class StorageSettings(Table, frozen=True):
    """How the files at a job's URLs are copied, and how many inputs are kept for later jobs."""

    tools: tuple[TransferTool, ...] = ()
    tool_seconds: Positive = 6 * 3600
    """How long a tool or a plugin may take to copy one file."""
    tools_at_once: Positive = 50
    """How many tools and plugins may run at one time for one account."""
    transfers_at_once: Positive = 300
    """How many files the gateway itself may copy at one time for one account."""
    store_mib: Annotated[int, Meta(ge=0, le=1 << 40)] = 20 * 1024
    """The most that is kept of one identity's inputs."""
    store_seconds: Seconds = 7 * 24 * 3600
    """How long an input is kept after its last use."""

    def __post_init__(self) -> None:
        schemes = [scheme for tool in self.tools for scheme in tool.schemes]
        for scheme in schemes:
            if scheme in NATIVE_SCHEMES:
                raise ValueError(f"the gateway copies {scheme} URLs itself, so they cannot have a tool")
            if schemes.count(scheme) > 1:
                raise ValueError(f"the scheme {scheme} is listed twice")
