"""The submit description, and the files that go to a machine and come back."""
