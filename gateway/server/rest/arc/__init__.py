"""The ARC REST interface."""
