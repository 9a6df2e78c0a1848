"""The table `[storage]`."""

from gateway.settings.table import Positive, Table
from jobmanagers.transfer_tool import TransferTool

NATIVE_SCHEMES = ("dav", "davs", "file", "http", "https")


class StorageSettings(Table, frozen=True):
    """How the files at a job's URLs are copied."""

    tools: tuple[TransferTool, ...] = ()
    tool_seconds: Positive = 6 * 3600
    """How long a tool or a plugin may take to copy one file."""
    tools_at_once: Positive = 50
    """How many tools and plugins may run at one time for one account."""

    def __post_init__(self) -> None:
        schemes = [scheme for tool in self.tools for scheme in tool.schemes]
        for scheme in schemes:
            if scheme in NATIVE_SCHEMES:
                raise ValueError(f"the gateway copies {scheme} URLs itself, so they cannot have a tool")
            if schemes.count(scheme) > 1:
                raise ValueError(f"the scheme {scheme} is listed twice")
