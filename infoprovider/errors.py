"""The information provider's exception."""


class PoolError(Exception):
    """The pool could not be read. The message names the place and the cause, for a person."""
