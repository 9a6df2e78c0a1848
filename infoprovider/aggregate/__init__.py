"""Pure functions that group slots into machines, and count the machines into the summary."""
