"""The REST front end, on the HTTPS port: gridgate's API, ARC's REST interface, and the public pages."""
