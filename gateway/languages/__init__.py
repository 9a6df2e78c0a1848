"""The languages that the HTTPS door takes, each read into a job request. Globus's own is in `gateway.rsl`."""
