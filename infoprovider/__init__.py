"""The information provider: it reads a cluster's slots, summarises them, and publishes the summary."""
