"""Connections: TLS, streams, and an HTTP client. The server and the agents use these."""
