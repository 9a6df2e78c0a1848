"""A job's requirements are a list of clauses, so that the gateway can say which one excludes a machine."""

from dataclasses import dataclass
from enum import Enum, IntEnum, auto


class Origin(IntEnum):
    """Who asked for a clause. Clauses are applied to the machines in this order."""

    REQUEST = auto()
    SITE = auto()
    DEFAULT = auto()


class Relaxation(Enum):
    """How the user could change a clause if no machine satisfies it."""

    NONE = auto()
    OTHER_PLATFORM = auto()
    LESS = auto()  # ask for another size or version


@dataclass(frozen=True)
class Clause:
    """One part of a job's requirements, with the words that explain it to the user."""

    expression: str
    meaning: str  # starts the sentence "... excludes 3 machines"
    origin: Origin = Origin.REQUEST
    relaxation: Relaxation = Relaxation.NONE
    advice_if_last: str = ""  # for when it excludes the last remaining machines
    advice_if_none: str = ""  # for when no machine in the pool satisfies it
    for_schedd: str = ""  # says the same as `expression`, in words that similar jobs share

    def is_platform(self, origin: Origin) -> bool:
        """Tell whether the clause comes from `origin`, and naming another platform would lift it."""
        return self.origin is origin and self.relaxation is Relaxation.OTHER_PLATFORM
