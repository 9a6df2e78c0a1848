"""Helpers for all three packages, mostly for Twisted. They are here because the other two may import this one."""
