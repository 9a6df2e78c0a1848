"""The server: the process that reads the network. At a site it runs as the gateway's own account."""
