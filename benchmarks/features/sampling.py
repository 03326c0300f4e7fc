"""`sample` of a log density, beside BlackJAX's low-rank NUTS. `make bench` has the full contest."""

from collections.abc import Iterator
from importlib.util import find_spec

from benchmarks.contest import Contest
from benchmarks.contestants import OURS
from benchmarks.features.row import Row
from benchmarks.figures import FIRST_ANSWER, STEADY_SPEED
from benchmarks.results import Run

_PEER, _GOAL = "blackjax_low_rank", 2
# The sampler was tuned on neither.
_MODELS = ("ordinal", "multinomial")


def rows() -> Iterator[Row]:
    for model in _MODELS if find_spec("blackjax") else ():
        runs: list[Run] = []
        Contest(model, (OURS, _PEER), num_seeds=1, time_limit=20, record=runs.append).hold()
        first, steady = FIRST_ANSWER.medians(runs), STEADY_SPEED.medians(runs)
        if OURS not in first:
            raise RuntimeError(f"{model} does not match its reference.")
        if _PEER in first:
            yield Row("sample, first answer", model, "BlackJAX", first[OURS], first[_PEER], _GOAL)
        if _PEER in steady:
            times = 1000 / steady[OURS], 1000 / steady[_PEER]
            yield Row("sample, 1000 effective draws", model, "BlackJAX", *times, _GOAL)
