"""Write the reference summary of a posterior on simulated data, from a long run of NumPyro."""

import json
import sys
from pathlib import Path

import jax
import numpy as np

from bayesjax import diagnostics
from benchmarks.posteriors.catalogue import SIMULATED

# Target acceptance, whether the metric is dense, and draws in each of four chains.
_SETTINGS = {
    "volatility": (0.95, False, 2500),
    "horseshoe": (0.98, False, 2500),
    "crossed": (0.9, False, 2500),
    "logistic": (0.8, True, 1000),
}
_USUAL = (0.9, True, 2500)


def main(name: str) -> None:
    jax.config.update("jax_enable_x64", True)
    import numpyro
    from numpyro.infer import MCMC, NUTS

    model, (acceptance, dense, num_draws) = SIMULATED[name], _SETTINGS.get(name, _USUAL)
    data = model.prepare({})
    kernel = NUTS(
        potential_fn=lambda x: -model.logdensity(x, data),
        target_accept_prob=acceptance,
        dense_mass=dense,
    )
    run = MCMC(kernel, num_warmup=500, num_samples=num_draws, num_chains=4, progress_bar=False)
    starts = np.random.default_rng(0).uniform(-0.5, 0.5, (4, model.dimension(data)))
    run.run(jax.random.key(0), init_params=starts)
    draws = model.report(np.asarray(run.get_samples(group_by_chain=True)), data)
    columns = draws.mean(axis=(0, 1)), draws.std(axis=(0, 1)), diagnostics.mcse_mean(draws)
    rows = [
        {"name": f"reported[{index + 1}]", "mean": mean, "sd": sd, "mcse_mean": error}
        for index, (mean, sd, error) in enumerate(np.transpose(columns).round(8).tolist())
    ]
    header = {
        "source": f"NumPyro {numpyro.__version__}, NUTS, 4 chains of {num_draws}",
        "divergences": int(run.get_extra_fields()["diverging"].sum()),
        "largest_rhat": round(float(diagnostics.rhat(draws).max()), 4),
        "smallest_ess": round(float(diagnostics.ess_bulk(draws).min())),
    }
    lines = ",\n".join(f"  {json.dumps(row)}" for row in rows)
    text = f'{json.dumps(header)[:-1]}, "parameters": [\n{lines}\n]}}\n'
    (Path(__file__).parent / "reference" / f"{name}.json").write_text(text)


if __name__ == "__main__":
    main(sys.argv[1])
