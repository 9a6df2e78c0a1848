"""The languages that the HTTPS door takes, each read into a job request. Globus's own is in `gateway.rsl`."""

from enum import StrEnum, auto


class Language(StrEnum):
    RSL = auto()  # Globus's
    XRSL = auto()
    ADL = auto()
