"""gridgate beside its peers. Each module with a `figures` function is one part of the table."""
