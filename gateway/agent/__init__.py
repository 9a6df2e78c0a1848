"""The agent: one process for each account, which does all the work on that account's jobs and files.

The launcher starts it, and it runs as that account. The server imports `messages` to talk to it.
"""
