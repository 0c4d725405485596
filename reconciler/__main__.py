"""The entry point of the `reconciler` command and of `python -m reconciler`."""

from reconciler.core import interpreter


def main() -> None:
    """Run the command line."""
    interpreter.tune_for_command()
    from reconciler.cli import main as cli  # imported after the tuning, which also speeds up the imports

    try:
        cli.main()
    finally:
        interpreter.prepare_for_exit()


if __name__ == "__main__":
    main()
