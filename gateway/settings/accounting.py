"""The table `[accounting]`."""

from gateway.settings.table import Table


class AccountingSettings(Table, frozen=True):
    """What is recorded of each job, and where it is reported."""
