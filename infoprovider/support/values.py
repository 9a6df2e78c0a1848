"""Copying a frozen dataclass quickly."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dataclasses import replace as replace
else:

    def replace(value: Any, /, **changes: Any) -> Any:
        """Do what `dataclasses.replace` does, for a class with no `__post_init__` and no cached property.

        A job's records are copied dozens of times in its life, and that function takes ten times as long.
        """
        copy = object.__new__(type(value))
        copy.__dict__.update(value.__dict__, **changes)
        return copy
