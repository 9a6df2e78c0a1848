"""Reads a Slurm cluster."""
