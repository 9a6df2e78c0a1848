"""The probes of `gridgate check` that talk to HTCondor. Each runs in a process of its own."""
