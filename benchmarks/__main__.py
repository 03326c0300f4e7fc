"""First answer, gradient efficiency and steady speed of bayesjax against its peers."""

from argparse import Namespace
from functools import partial
from pathlib import Path

from benchmarks import command_line, markdown, plot, posteriors, tables
from benchmarks.contest import Contest
from benchmarks.contestants import CONTESTANTS, TIMED
from benchmarks.results import Results


def main() -> None:
    options = _parse()
    results = Results.load(options.from_json) if options.from_json else _measure(options)
    markdown.publish(options.out / "results.md", tables.page(results))
    plot.save(results, options.out / "results.png")


def _parse() -> Namespace:
    parser = command_line.make_parser("benchmarks", __doc__)
    names = posteriors.NAMES + posteriors.FURTHER_NAMES
    command_line.add_subset(parser, "--models", names, "posteriors to sample")
    parser.set_defaults(models=posteriors.NAMES)
    command_line.add_contestants(parser, tuple(CONTESTANTS), time_limit=60)
    command_line.add_count(parser, "--seeds", 3, "seeds to take the median of")
    parser.add_argument(
        "--timed-only", action="store_true", help="leave out nutpie, which gives only counts"
    )
    parser.add_argument(
        "--no-steady", dest="steady", action="store_false", help="leave out the long runs"
    )
    parser.add_argument("--from-json", type=Path, help="only remake the table and plot from this")
    options = parser.parse_args()
    if options.from_json and not options.from_json.is_file():
        parser.error(f"{options.from_json} is not a file")
    return options


def _measure(options: Namespace) -> Results:
    no_data = "no data; set POSTERIORDB to a clone of github.com/stan-dev/posteriordb"
    present = posteriors.available() + posteriors.FURTHER_NAMES
    models = command_line.keep_present(options.models, present, no_data)
    wanted = [name for name in options.contestants if name in TIMED or not options.timed_only]
    contestants = command_line.keep_installed(wanted)
    results = Results(options.out / "results.json")
    record = partial(command_line.record, results)
    for model in models:
        Contest(
            model, contestants, options.seeds, options.time_limit, record, options.steady
        ).hold()
    return results


if __name__ == "__main__":
    main()
