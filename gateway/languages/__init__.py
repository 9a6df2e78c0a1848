"""The job description languages: Globus RSL, xRSL and ADL. Each is read into a `JobRequest`.

The server runs this code, as the gateway's account. The client and the commands use parts of it too, as the user.
"""
