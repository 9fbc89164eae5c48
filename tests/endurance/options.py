"""The command lines of the runs whose options are all whole numbers."""

import argparse


def parse_numbers(run: str, description: str | None, *options: tuple[str, int, str]) -> argparse.Namespace:
    """Each option is a name, its default and its meaning."""
    parser = argparse.ArgumentParser(prog=f"tests/endurance/run {run}", description=description)
    for name, default, meaning in options:
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{meaning} (default: {default})")
    return parser.parse_args()
