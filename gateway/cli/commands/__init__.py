"""One module for each command of `gridgate`."""
