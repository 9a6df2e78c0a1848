"""The launcher: the only process that runs as root."""
