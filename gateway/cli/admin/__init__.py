"""The subcommands of `gridgate admin`, by subject. `gateway.cli.commands.admin` lists them."""
