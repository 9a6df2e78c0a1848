"""Following a job through its event log."""
