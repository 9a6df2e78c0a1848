"""Connections: TLS, streams, and an HTTP client.

The server runs this code as the gateway's account, and each agent runs it as its user.
"""
