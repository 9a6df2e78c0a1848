"""The release of PyPI's drmaa whose interface this package has."""

__version__ = "0.7.9"
VERSION = (0, 7, 9)
