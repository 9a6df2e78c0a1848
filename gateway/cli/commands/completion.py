"""`gridgate completion`."""

import click
from click.shell_completion import shell_complete

from gateway.cli import COMPLETE_VARIABLE, main


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
def command(shell: str) -> None:
    """Print a script that makes Tab complete commands, options, jobs, platforms and sites.

    \b
    eval "$(gridgate completion bash)"     # in ~/.bashrc
    eval "$(gridgate completion zsh)"      # in ~/.zshrc, after compinit
    gridgate completion fish | source      # in ~/.config/fish/config.fish
    """
    shell_complete(main, {}, "gridgate", COMPLETE_VARIABLE, f"{shell}_source")
