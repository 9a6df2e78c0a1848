"""The table `[storage]`."""

from gateway.settings.table import Table


class StorageSettings(Table, frozen=True):
    """How the files at a job's URLs are copied."""
