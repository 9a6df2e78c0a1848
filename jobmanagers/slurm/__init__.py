"""Runs jobs in a Slurm cluster."""
