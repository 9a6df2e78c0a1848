"""Reading an HTCondor submit file on the user's machine."""
