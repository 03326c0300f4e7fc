"""Options and progress lines that the commands share."""

import sys
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from pathlib import Path

from benchmarks.contestants import installed
from benchmarks.markdown import number
from benchmarks.results import Results, Run


def make_parser(module: str, description: str | None) -> ArgumentParser:
    parser = ArgumentParser(
        f"python -m {module}", None, description, formatter_class=ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--out", type=Path, default="benchmarks/out", help="folder for the results")
    return parser


def add_contestants(parser: ArgumentParser, names: Sequence[str], time_limit: float) -> None:
    add_subset(parser, "--contestants", names, "samplers to run, if installed")
    parser.add_argument(
        "--time-limit", type=float, default=time_limit, help="seconds before a run is cut off"
    )


def add_subset(parser: ArgumentParser, flag: str, names: Sequence[str], help: str) -> None:
    parser.add_argument(flag, nargs="+", choices=names, default=names, metavar="NAME", help=help)


def add_count(parser: ArgumentParser, flag: str, default: int, help: str) -> None:
    parser.add_argument(flag, type=positive_int, default=default, help=help)


def positive_int(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def keep_present(wanted: Sequence[str], present: Sequence[str], reason: str) -> list[str]:
    """Those of `wanted` that are present. It says which are not, and exits if none is."""
    kept = [name for name in dict.fromkeys(wanted) if name in present]
    if missing := [name for name in wanted if name not in present]:
        print(f"Skipping {', '.join(missing)}: {reason}.", file=sys.stderr)
    if not kept:
        sys.exit("Nothing is left to run.")
    return kept


def keep_installed(contestants: Sequence[str]) -> list[str]:
    return keep_present(contestants, installed(contestants), "not installed")


def record(results: Results, run: Run) -> None:
    """Save a run, and show it."""
    results.add(run)
    call = f"{run.kind:6} {run.num_chains} chains {run.dtype} seed {run.seed}"
    label = f"{run.model:14} {run.contestant:18} {call}"
    measures = f"{number(run.seconds, ' s'):>9}  ESS {number(run.ess):>7}"
    print(f"{label} {measures}  {run.status}", file=sys.stderr)
