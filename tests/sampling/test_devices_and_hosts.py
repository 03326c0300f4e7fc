"""Chains shared over several CPU devices, and over two processes on loopback."""

import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from checks import assert_moments, assert_quantiles
from scipy import stats

import bayesjax as bj

SCRIPT = """
import sys
import jax, jax.numpy as jnp, numpy as np
import bayesjax as bj

path, address, process = sys.argv[1:]
jax.config.update("jax_num_cpu_devices", 3)
if address:
    jax.distributed.initialize(
        address, 2, int(process), cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )

def logdensity(x, shape):
    return jnp.sum(shape * x - jnp.exp(x))

options = {"num_chains": 64, "num_draws": 100, "num_devices": None if address else 3}
bj.sample(logdensity, np.zeros(2), data=3.0, **options).save(path)
if address:
    try:
        bj.sample(logdensity, np.zeros(2), data=3.0 + int(process), **options)
    except bj.ModelError as error:
        print(error)
"""

BATCH_SCRIPT = """
import sys
import jax, numpy as np
import bayesjax as bj

jax.config.update("jax_num_cpu_devices", 2)
fits = bj.sample_many(lambda x, mu: -((x - mu) ** 2), 0.0, data=np.arange(7.0), num_devices=2)
np.save(sys.argv[1], np.stack([fit.draws for fit in fits], axis=-1))
"""


def launch(path, address="", process=0, script=SCRIPT):
    command = [sys.executable, "-c", script, path, address, str(process)]
    root = Path(bj.__file__).parents[1]
    return subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True)


def finish(processes):
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes)
    return outputs


def assert_right(fit):
    assert fit.converged and len(np.unique(fit.draws[:, -1, 0])) == 64
    assert_quantiles(fit.draws, stats.loggamma(3))


@pytest.mark.slow
def test_a_batch_that_does_not_divide_among_two_devices(tmp_path):
    finish([launch(tmp_path / "draws.npy", script=BATCH_SCRIPT)])
    assert_moments(np.load(tmp_path / "draws.npy"), np.arange(7), 0.5**0.5)


# The two processes below have three devices each, which 64 chains do not divide among either.
@pytest.mark.slow
def test_chains_that_do_not_divide_among_three_devices(tmp_path):
    finish([launch(tmp_path / "fit")])
    assert_right(bj.load(tmp_path / "fit"))


def test_two_processes_make_one_fit_and_refuse_to_differ(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    outputs = finish([launch(tmp_path / str(index), address, index) for index in (0, 1)])
    first, second = bj.load(tmp_path / "0"), bj.load(tmp_path / "1")
    assert_right(first)
    np.testing.assert_array_equal(first.draws, second.draws)
    assert all("Make the same call on every host" in output for output in outputs)
