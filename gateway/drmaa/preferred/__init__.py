"""A folder for PYTHONPATH, which `python -m gateway.drmaa` prints."""
