"""Where in the pool a job may run: its requirements, and the machines that meet them."""
