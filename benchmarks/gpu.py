"""Few and many chains in both float widths, on JAX's default device, with the peers under vmap.

It needs no network and no data files. With --small it is quick enough for a CPU.
"""

from argparse import Namespace
from functools import partial
from itertools import product

from benchmarks import command_line, markdown, side_by_side
from benchmarks.contestants import TIMED
from benchmarks.contestants.interface import Setup
from benchmarks.posteriors import simulated
from benchmarks.results import Results

_FULL = {
    "hierarchies": partial(simulated.hierarchies, num_groups=2),
    "regression": partial(simulated.regression, num_rows=10_000, num_predictors=30),
}
_SMALL = {
    "hierarchies": partial(simulated.hierarchies, num_groups=1, units_per_group=30),
    "regression": partial(simulated.regression, num_rows=100, num_predictors=3),
}


def main() -> None:
    options = _parse()
    contestants = command_line.keep_installed(options.contestants)
    loaders = _SMALL if options.small else _FULL
    results = Results(options.out / "gpu.json")
    for num_chains, dtype, model in product(options.chains, options.dtypes, options.models):
        setup = Setup(options.draws, num_chains, dtype, vectorised=True)
        for run in side_by_side.compare(
            contestants, model, loaders[model], setup, options.time_limit
        ):
            command_line.record(results, run)
    markdown.publish(options.out / "gpu.md", side_by_side.page("Chains on one device", results))


def _parse() -> Namespace:
    parser = command_line.make_parser("benchmarks.gpu", __doc__)
    command_line.add_contestants(parser, TIMED, time_limit=60)
    command_line.add_subset(parser, "--models", tuple(_FULL), "posteriors to sample")
    command_line.add_subset(parser, "--dtypes", ("float32", "float64"), "float widths")
    command_line.add_count(parser, "--draws", 500, "draws for each chain")
    parser.add_argument(
        "--chains", type=command_line.positive_int, nargs="+", help="(4 256; with --small, 4 16)"
    )
    parser.add_argument("--small", action="store_true", help="small posteriors and few chains")
    options = parser.parse_args()
    options.chains = options.chains or (4, 16 if options.small else 256)
    return options


if __name__ == "__main__":
    main()
