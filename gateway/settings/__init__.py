"""The tables of gridgate.toml, one module for each subject. `gateway.config` reads the file."""
