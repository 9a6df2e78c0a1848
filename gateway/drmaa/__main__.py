"""Print the folder to put in PYTHONPATH, so that `import drmaa` gives this package although PyPI's is installed."""

from pathlib import Path

print(Path(__file__).with_name("preferred"))
