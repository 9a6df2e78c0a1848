"""From slots to machines to the summary, in pure functions."""
