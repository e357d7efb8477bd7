"""The entry point of the `browline` command."""

import sys


def run_cli() -> None:
    """Import the command inside `try`: click handles Ctrl+C only once it is running."""
    try:
        from browline.cli.interrupts import install_interrupt_handler

        install_interrupt_handler()
        from browline.cli.main import main

        main()
    except KeyboardInterrupt:
        sys.exit("\nAborted!")


if __name__ == "__main__":
    run_cli()
