"""Time and memory on a 10,000-dimensional posterior, against the peers with a diagonal metric."""

from functools import partial

from benchmarks import command_line, markdown, side_by_side
from benchmarks.contestants import OURS
from benchmarks.contestants.interface import Setup
from benchmarks.posteriors import simulated
from benchmarks.results import Results


def main() -> None:
    parser = command_line.make_parser("benchmarks.large", __doc__)
    names = (OURS, "blackjax_diagonal", "numpyro_default")
    command_line.add_contestants(parser, names, time_limit=90)
    command_line.add_count(parser, "--groups", 100, "hierarchies, of 100 dimensions each")
    command_line.add_count(parser, "--draws", 1000, "draws for each chain")
    options = parser.parse_args()
    contestants = command_line.keep_installed(options.contestants)
    load = partial(simulated.hierarchies, options.groups)
    results = Results(options.out / "large.json")
    for run in side_by_side.compare(
        contestants, "hierarchies", load, Setup(options.draws), options.time_limit
    ):
        command_line.record(results, run)
    title = f"A posterior of {load().dimension:,} dimensions"
    markdown.publish(options.out / "large.md", side_by_side.page(title, results))


if __name__ == "__main__":
    main()
