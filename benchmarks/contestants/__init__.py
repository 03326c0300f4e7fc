"""The samplers under test. Each one's library is imported only in the process that runs it."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec

import jax

from benchmarks.contestants.interface import Sampler, Setup
from benchmarks.posteriors import Posterior

OURS = "bayesjax"


@dataclass(frozen=True)
class Contestant:
    """One setting of one library. `timed` is false where only its gradient counts are fair."""

    package: str
    factory: str
    timed: bool = True

    def build(self, posterior: Posterior, setup: Setup) -> Sampler:
        """For a peer this sets JAX's global flags, so call it first in a process of its own."""
        if self.package != OURS:
            _set_peer_flags(setup)  # before the import, which may start a backend
        module = import_module(f"{__name__}.with_{self.package}")
        return getattr(module, self.factory)(posterior, setup)


def _set_peer_flags(setup: Setup) -> None:
    jax.config.update("jax_enable_x64", setup.dtype == "float64")
    if not setup.vectorised:
        jax.config.update("jax_num_cpu_devices", setup.num_chains)
    # On a GPU, float32 products would fall to TF32, which breaks the accept step. On a CPU this
    # flag would only select a slower product.
    if setup.dtype == "float32" and jax.default_backend() != "cpu":
        jax.config.update("jax_default_matmul_precision", "highest")


CONTESTANTS = {
    OURS: Contestant("bayesjax", "Default"),
    "blackjax_low_rank": Contestant("blackjax", "low_rank"),
    "blackjax_diagonal": Contestant("blackjax", "diagonal"),
    "numpyro_default": Contestant("numpyro", "default"),
    "numpyro_dense": Contestant("numpyro", "dense"),
    "nutpie_low_rank": Contestant("nutpie", "low_rank", timed=False),
    "nutpie_diagonal": Contestant("nutpie", "diagonal", timed=False),
}
# These adapt across chains, so they run only where there are many.
ENSEMBLES = {"blackjax_chees": Contestant("blackjax", "chees")}
EVERY = CONTESTANTS | ENSEMBLES
TIMED = tuple(name for name, contestant in CONTESTANTS.items() if contestant.timed)


def installed(names: Iterable[str]) -> list[str]:
    """Those of `names` whose library is installed."""
    return [name for name in names if find_spec(EVERY[name].package)]
