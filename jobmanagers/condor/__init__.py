"""Jobs in the HTCondor pool."""
