"""The `condorsubmit` pairs: HTCondor's native options in a request."""
