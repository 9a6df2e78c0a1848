"""What only `gridgate demo` uses."""
