"""The ARC REST interface, and our additions beside it."""
