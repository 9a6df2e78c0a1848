"""Talking to the schedd, through a child process."""
