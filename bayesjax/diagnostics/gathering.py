"""Where in the posterior the divergences happen."""

from collections.abc import Callable, Sequence

import numpy as np

from bayesjax.diagnostics.blocks import map_scalars
from bayesjax.diagnostics.mixing import critical_score
from bayesjax.diagnostics.ranks import Ranking

# Divergences gather when enough separate ones lie, on average, this many sd from the centre.
GATHERED_SCORE = 1.0
MIN_GATHERED = 8
MIN_GATHERED_SHARE = 0.001
# So many of the divergences are ranked among about so many of all the draws.
_NUM_MARKED, _NUM_REFERENCE = 100, 4000


def gathering(
    arrays: Sequence[np.ndarray],
    diverging: np.ndarray,
    positions: np.ndarray,
    label: Callable[[int], str],
) -> str | None:
    """The region in which the divergences gather, if there is one among the scalars `positions`."""
    # A rejected chain diverges again from the same point, so only the first of a run counts.
    onsets = np.flatnonzero(np.diff((diverging != 0).astype(np.int8), axis=1, prepend=0) > 0)
    if len(onsets) < max(MIN_GATHERED, MIN_GATHERED_SHARE * diverging.size) or not len(positions):
        return None
    marked = onsets[:: 1 + len(onsets) // _NUM_MARKED]
    reference = np.arange(0, diverging.size, 1 + diverging.size // _NUM_REFERENCE)
    chosen = np.unravel_index(np.concat([marked, reference]), diverging.shape)
    scores = map_scalars(
        lambda rows: Ranking(rows).scores()[:, 0, : len(marked)].mean(axis=-1),
        [x[chosen][None] for x in arrays],
    )
    scores = np.nan_to_num(scores[positions])
    best, chance = np.abs(scores).argmax(), critical_score(2 * len(positions)) / len(marked) ** 0.5
    if abs(scores[best]) < max(GATHERED_SCORE, chance):
        return None
    return f"{label(positions[best])} is {'large' if scores[best] > 0 else 'small'}"
