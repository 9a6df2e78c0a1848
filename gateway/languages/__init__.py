"""The job description languages: Globus RSL, xRSL and ADL. Each is read into a `JobRequest`."""
