"""Starts the command."""

import gc


def main() -> None:
    # Imports and parsed manifests are many objects, and no garbage: the usual pace costs a quarter of a plan.
    gc.set_threshold(50_000, 10, 10)
    from reconciler.cli import main as command

    try:
        command.main()
    finally:
        gc.freeze()  # or the interpreter would walk them all once more as it ends


if __name__ == "__main__":
    main()
