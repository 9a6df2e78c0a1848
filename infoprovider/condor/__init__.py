"""Reading an HTCondor pool into slots, and advertising to central collectors."""
