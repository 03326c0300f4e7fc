"""The one compiled program of a run on a CPU: some transitions, from a block of noise.

Every warm-up window and all of sampling call it, since the tuning and the ranges of chains and
transitions are run-time arguments. Each argument and result costs microseconds a call, and each
random number generator a tenth of a second of compiling, so values are packed and noise is passed.
"""

from typing import Any

import jax
import numpy as np
from jax import lax

from bayesjax.adaptation.step_size import Reflex, adaptive_step
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.noise import Noise
from bayesjax.sampling.hamiltonian.rows import Row

NUM_CONTROLS = 3 + len(Reflex._fields)


def run_block(
    rows: jax.Array, kernel: Hamiltonian, starts: jax.Array, noise: Noise, controls: jax.Array
) -> jax.Array:
    """Runs the first rows of `starts`, one chain after another.

    `controls` is the first transition, the end, the number of chains and a `Reflex`. Transition
    `t` of chain `c` has the index `t * chains + c` in `rows` and `noise`.
    """
    first, stop, num_chains = controls[:3].astype(np.uint32)
    reflex = Reflex(*controls[3:])

    def run_chain(chain: jax.Array, rows: jax.Array) -> jax.Array:
        def transition(count: jax.Array, carry: Any) -> Any:
            state, step_size, rows = carry
            index = count * num_chains + chain
            this_noise = jax.tree.map(
                lambda block: lax.dynamic_index_in_dim(block, index, 0, False), noise
            )
            new, next_step_size = adaptive_step(
                kernel, reflex, state._replace(info=start.info), step_size, this_noise
            )
            # Joining the three parts first would make the copy a scalar loop.
            for part, values in enumerate(Row.pack(new, next_step_size, step_size)):
                offset = np.uint32(part * new.position.size)
                rows = lax.dynamic_update_slice(rows, values[None], (index, offset))
            return new._replace(info=None), next_step_size, rows

        start, step_size = Row.of(lax.dynamic_index_in_dim(starts, chain, 0, False)).resume()
        carry = (start._replace(info=None), step_size, rows)
        return lax.fori_loop(first, stop, transition, carry)[-1]

    return lax.fori_loop(np.uint32(0), num_chains, run_chain, rows)
