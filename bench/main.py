"""Measures cuota on the simulated driver."""

import argparse
import os
from pathlib import Path

from measures import MEASURES
from trials import Options, Row

from harness.machine import Machine


def existing(text: str) -> Path:
    path = Path(os.environ.get("BENCH_CALLED_FROM", "."), text).resolve()
    if not path.exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return path


def verdict(row: Row) -> str:
    if row.at_most is not None:
        return f"{'ok' if row.figure <= row.at_most else 'MISSED'} (<= {row.at_most})"
    if row.at_least is not None:
        return f"{'ok' if row.figure >= row.at_least else 'MISSED'} (>= {row.at_least})"
    return ""


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("traces", nargs="?", type=existing, help="a folder of allocation logs")
    parser.add_argument("other", nargs="?", type=existing, help="a preload library to compare with")
    parser.add_argument("--only", action="append", choices=MEASURES, help="may be repeated")
    arguments = parser.parse_args()
    options = Options(arguments.traces, arguments.other)
    if options.traces and options.traces.is_file() and not options.other:
        options = Options(None, options.traces)
    if options.other and ".so" not in options.other.suffixes:
        parser.error(f"{options.other} is neither a folder of traces nor a shared library")
    print("No figure here comes from a GPU: all are from the simulator.")
    for name in arguments.only or MEASURES:
        with Machine() as machine:
            for row in MEASURES[name](machine, options):
                line = f"{row.measure:<58} {row.figure:>7.3f}  {verdict(row):<17} {row.detail}"
                print(line, flush=True)
    if not options.traces:
        print("No folder of traces was given, so only the recorded ones were replayed.")


if __name__ == "__main__":
    main()
