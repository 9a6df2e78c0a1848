"""Certificates, proxies and tokens: who a caller is, and which account their jobs run as.

The server runs most of this, as the gateway's account. The launcher, as root, uses only `accounts`. An agent, as its
user, uses `trust` and `proxies` to transfer files. The commands use some modules too, as whoever runs them.
"""
