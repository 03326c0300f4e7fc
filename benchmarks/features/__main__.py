"""Time each public feature beside its fastest peer, one process an area."""

import importlib
import json
import pkgutil
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks import features
from benchmarks.command_line import add_subset, make_parser
from benchmarks.features.row import in_fresh_process
from benchmarks.markdown import environment_line, number, publish, table
from benchmarks.results import describe_environment

_AREAS = [
    module.name
    for module in pkgutil.iter_modules(features.__path__)
    if module.name not in ("__main__", "row")
]


def measure(area: str) -> list[dict[str, Any]]:
    records = []
    for row in importlib.import_module(f"benchmarks.features.{area}").rows():
        print(f"{row.feature}, {row.size}: {number(row.ratio, 'x')} {row.peer}", file=sys.stderr)
        records.append({"area": area, **asdict(row), "ratio": row.ratio})
    return records


def _cells(record: dict[str, Any]) -> list[str]:
    ratio = number(record["ratio"], "x")
    return [
        *(record[name] for name in ("feature", "size", "peer")),
        *(number(1000 * record[name]) for name in ("ours", "theirs")),
        ratio if record["ratio"] >= record["goal"] else f"**{ratio}**",
        f"{record['goal']:g}x",
    ]


def main() -> None:
    parser = make_parser("benchmarks.features", __doc__)
    add_subset(parser, "--areas", _AREAS, "areas to time")
    parser.add_argument("--json", type=Path, help="file for the rows, if not in the folder")
    options = parser.parse_args()
    path = options.json or options.out / "features.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    # Under `python -m` this module is __main__, a name that the child cannot import it by.
    job = importlib.import_module("benchmarks.features.__main__").measure
    records, failed = [], []
    for area in options.areas:
        start = time.perf_counter()
        try:
            records += in_fresh_process(job, area)
        except subprocess.CalledProcessError:
            failed.append(area)
        print(f"{area} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
        path.write_text(json.dumps(records, indent=1) + "\n")
    header = ["Feature", "Size", "Peer", "Ours, ms", "Peer, ms", "Ratio", "Goal"]
    sections = [environment_line(describe_environment()), table(header, map(_cells, records), 3)]
    publish(options.out / "features.md", sections)
    if failed:
        sys.exit(f"These areas failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
