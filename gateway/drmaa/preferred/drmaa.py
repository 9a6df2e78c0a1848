"""With this folder in PYTHONPATH, `import drmaa` gives `gateway.drmaa`, whatever else is installed."""

from gateway.drmaa.alias import take_name

take_name()
