"""The reader for HTCondor: it turns a live pool or a saved dump into slots, and counts the waiting jobs."""
