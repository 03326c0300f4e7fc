"""Chains shared over several CPU devices, and over two processes on loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from checks import assert_moments, assert_quantiles
from scipy import stats

import bayesjax as bj


def launch(job, folder, address="", process=0):
    script, root = Path(__file__).with_name("host_process.py"), Path(bj.__file__).parents[1]
    command = [sys.executable, script, job, folder, address, str(process)]
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(root)})


def launch_two(job, folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return [launch(job, folder, address, process) for process in (0, 1)]


def finish(*processes):
    try:
        assert all(process.wait(timeout=300) == 0 for process in processes)
    finally:
        for process in processes:
            process.kill()
            process.wait()


def assert_right(fit):
    assert fit.converged and len(np.unique(fit.draws[:, -1, 0])) == 64
    assert_quantiles(fit.draws, stats.loggamma(3))


@pytest.mark.slow
def test_a_batch_that_does_not_divide_among_two_devices(tmp_path):
    finish(launch("batch", tmp_path))
    assert_moments(np.load(tmp_path / "draws.npy"), np.arange(7), 0.5**0.5)


# The two processes below have three devices each, which 64 chains do not divide among either.
@pytest.mark.slow
def test_chains_that_do_not_divide_among_three_devices(tmp_path):
    finish(launch("three_devices", tmp_path))
    assert_right(bj.load(tmp_path / "fit"))


@pytest.mark.slow
def test_diagnostics_on_three_devices_match_the_hosts(tmp_path):
    finish(launch("diagnostics_on_devices", tmp_path))


def test_two_processes_share_a_fit_its_verdict_and_its_checkpoint(tmp_path):
    finish(*launch_two("one_fit", tmp_path))
    first = bj.load(tmp_path / "0")
    assert_right(first)
    for other in ("1", "run"):
        np.testing.assert_array_equal(bj.load(tmp_path / other).draws, first.draws)


@pytest.mark.slow
def test_two_processes_checkpoint_another_method_until_an_ess(tmp_path):
    finish(*launch_two("other_methods", tmp_path))


@pytest.mark.slow
def test_two_processes_resume_together_after_one_was_killed(tmp_path):
    # In warm-up, before its second commit is written, and before its first is put in place.
    for moment in ("write_arrays:5", "pack:3", "_promote:1"):
        survivor, victim = launch_two(f"killed:{moment}", tmp_path / moment.replace(":", "-"))
        try:
            assert victim.wait(timeout=300) == -signal.SIGKILL
            with contextlib.suppress(subprocess.TimeoutExpired):
                survivor.wait(timeout=1)
        finally:
            for process in (survivor, victim):
                process.kill()
                process.wait()
    finish(*launch_two("resumed", tmp_path))
