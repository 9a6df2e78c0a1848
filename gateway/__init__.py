"""The gateway: its processes, its client, and the code that they share. docs/architecture.md has the map."""
