"""One host of the tests in test_devices_and_hosts.py: job, folder, address and process number."""

import errno
import os
import signal
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bayesjax as bj
from bayesjax import diagnostics
from bayesjax.diagnostics import meshes
from bayesjax.diagnostics.summary import summarize
from bayesjax.diagnostics.verdict import Evidence, judge, judge_together
from bayesjax.sampling import hosts
from bayesjax.sampling.storage import checkpoint, journal


def logdensity(x, shape):
    return jnp.sum(shape * x - jnp.exp(x))


def run(**options):
    options = {"data": 3.0, "num_chains": 64, "num_draws": 300, **options}
    return bj.sample(logdensity, np.zeros(2), **options)


def use_the_mesh():
    """Returns a list that gains the number of devices of each block that runs there."""
    meshes.LEAST_VALUES["cpu"], sizes, evaluate = 0, [], meshes.evaluate_on
    meshes.evaluate_on = lambda mesh, *rest: sizes.append(mesh.size) or evaluate(mesh, *rest)
    return sizes


def die_at(owner, name, call):
    function, calls = getattr(owner, name), []

    def dying(*arguments):
        calls.append(None)
        if len(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments)

    setattr(owner, name, dying)


def one_fit():
    sizes = use_the_mesh()
    with pytest.warns(bj.ConvergenceWarning, match="too few effective draws"):
        short = run(num_draws=2)
    assert sizes == [6]
    assert short.verdict == judge({"x": short.draws}, short.stats, {}, short.num_superchains)
    meshes.LEAST_VALUES.clear()
    fit = run(check=process == 0)
    fit.save(folder / str(process))
    for change in ({"data": 3.0 + process}, {"checkpoint": [None, folder / "run"][process]}):
        with pytest.raises(bj.ModelError, match="Make the same call on every host"):
            run(**change)

    run(checkpoint=folder / "run", num_draws=200)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="space|Process 1"):
        if process == 1:
            patch.setattr(os, "fsync", fill_the_disk)
        run(checkpoint=folder / "run")
    np.testing.assert_array_equal(run(checkpoint=folder / "run").draws, fit.draws)
    with pytest.raises(bj.ModelError, match="process 1 .* is missing"):
        run(checkpoint=folder / ["run", "elsewhere"][process])


def fill_the_disk(_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def killed():
    """Process 1 dies at a call of a function, as in killed:write_arrays:3."""
    name, call = job.split(":")[1:]
    owner = {"write_arrays": journal, "_promote": checkpoint.Checkpoint, "pack": checkpoint}[name]
    checkpoint._LEAST_SECONDS_APART, checkpoint._MAX_SHARE_OF_TIME = 0, np.inf
    if process == 1:
        die_at(owner, name, int(call))
    run(checkpoint=folder)


def resumed():
    for each in sorted(folder.iterdir()):
        fit, expected = run(checkpoint=each), run()
        np.testing.assert_array_equal(fit.draws, expected.draws)
        assert fit.num_gradients == expected.num_gradients


def other_methods():
    options = {"method": "metropolis", "num_chains": 4, "until_ess": 500}
    stored = run(checkpoint=folder / "run", **options)
    np.testing.assert_array_equal(stored.draws, run(**options).draws)


def three_devices():
    run(num_devices=3).save(folder / "fit")


def batch():
    fits = bj.sample_many(lambda x, mu: -((x - mu) ** 2), 0.0, data=np.arange(7.0), num_devices=2)
    np.save(folder / "draws.npy", np.stack([fit.draws for fit in fits], axis=-1))


def faulty_draws():
    """Each of the first seven scalars has its own finding."""
    x = np.random.default_rng(0).normal(size=(20, 201, 8))
    x[3, 5, 0], x[..., 1], x[7, :, 2] = np.inf, 2.0, 0.3
    x[:10, :, 3] += 9
    x[4, :, 4] += 1
    x[..., 5] = np.repeat(x[:, ::40, 5], 40, axis=1)[:, :201]
    return {"x": x, "coin": x[..., 7] > 0}


def diagnostics_on_devices():
    draws, sizes, mesh = faulty_draws(), use_the_mesh(), hosts.mesh_of(3)
    meshes.VALUES_PER_DEVICE = 2 * 20 * 201
    for superchains in (None, 2):
        (verdict,) = judge_together([Evidence(draws, {}, {}, superchains)], mesh)
        assert verdict == judge(draws, {}, {}, superchains) and len(verdict.problems) >= 3
    assert sizes == [3] * 4
    del draws["coin"]
    np.testing.assert_allclose(summarize(draws, mesh=mesh).values, summarize(draws).values, 1e-8)

    x = draws["x"][:18, :, 2:].astype(np.float32)
    sharding = jax.NamedSharding(jax.make_mesh((3,), ("chains",)), jax.P("chains"))
    sharded = jax.device_put(x, sharding)
    for function in (diagnostics.rhat, diagnostics.ess_tail, diagnostics.autocorrelation):
        with jax.transfer_guard_device_to_host("disallow"):
            result = function(sharded)
        assert result.sharding.num_devices == 3
        np.testing.assert_allclose(result, function(x), rtol=2e-3, atol=1e-5)
    np.testing.assert_allclose(jax.jit(diagnostics.rhat)(sharded), diagnostics.rhat(x), rtol=2e-3)


if __name__ == "__main__":
    job, folder, address, process = sys.argv[1], Path(sys.argv[2]), sys.argv[3], int(sys.argv[4])
    jax.config.update("jax_num_cpu_devices", 3)
    if address:
        jax.distributed.initialize(
            address,
            2,
            process,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
    globals()[job.partition(":")[0]]()
