"""Gives this package the name `drmaa`."""

import sys
from importlib import import_module

_MODULES = ("", ".const", ".errors", ".session", ".version")  # PyPI's drmaa has these too


def take_name() -> None:
    """Register the same modules under both names, so that there is one session and one class for each error."""
    for module in _MODULES:
        sys.modules[f"drmaa{module}"] = import_module(f"gateway.drmaa{module}")
