"""The summary of a cluster, and what it is made of."""
