"""Concurrency on Twisted, for all three packages. It knows nothing of pools, and is here because this is the lowest."""
