"""What `run` and `attach` share: following jobs to their end, showing their output and fetching their files."""
