"""Values that the client, the server and the agents share.

This code does no I/O. Every process may run it, under any account, and that includes the launcher as root.
"""
