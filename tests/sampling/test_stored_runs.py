"""Checkpoints, saved fits and extending."""

import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import bayesjax as bj
from bayesjax.diagnostics import blocks, mapped
from bayesjax.sampling import drawing, keeping
from bayesjax.sampling.hamiltonian import on_threads
from bayesjax.sampling.storage import checkpoint

INIT = {"rate": 1.0, "<z $é>": [np.zeros(2), 0.0]}
CONSTRAINTS = {"rate": bj.constraints.positive}
DATA = np.array([2.0, 3.0])


def logdensity(params, y):
    first, second = params["<z $é>"]
    rate = params["rate"]
    return jnp.sum(y * jnp.log(rate) - rate) - 0.5 * jnp.sum(first**2) - 0.5 * second**2


def run(**options):
    options = {"data": DATA, "num_draws": 1500, **options}
    return bj.sample(logdensity, INIT, constraints=CONSTRAINTS, **options)


def assert_same(fit, other):
    assert list(fit.named_draws) == list(other.named_draws)
    for ours, theirs in ((fit.named_draws, other.named_draws), (fit.stats, other.stats)):
        for name in theirs:
            np.testing.assert_array_equal(ours[name], theirs[name], strict=True)
    assert (fit.num_gradients, fit.num_warmup) == (other.num_gradients, other.num_warmup)
    assert fit.verdict == other.verdict


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "lock"}


@pytest.fixture(scope="module")
def whole():
    return run()


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"thin": 3, "keep": ["rate"]},
        {"num_chains": 64, "num_draws": 400},
        pytest.param({"until_ess": 7000}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_run_stopped_every_few_calls_still_ends_with_the_same_draws(
    tmp_path, monkeypatch, options
):
    expected = run(**options)
    fill, calls = on_threads.OnThreads.fill, []

    def dying(*arguments):
        calls.append(None)
        if len(calls) % 4 == 0:
            raise Killed
        return fill(*arguments)

    monkeypatch.setattr(on_threads.OnThreads, "fill", dying)
    monkeypatch.setattr(drawing, "_SECONDS_PER_ROUND", 2e-3)
    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", len(calls) % 2 == 0)
    for attempt in range(500):  # noqa: B007
        try:
            fit = run(checkpoint=tmp_path, **options)
            break
        except Killed:
            pass
    assert attempt > 4
    assert_same(fit, expected)
    np.testing.assert_allclose(fit.sd["<z $é>[1]"], expected.sd["<z $é>[1]"])
    assert not list(tmp_path.glob("journal*"))


KILLED_SCRIPT = """
import sys, time
sys.path[:0] = sys.argv[2:]
import test_stored_runs as tests
from bayesjax.sampling import drawing
from bayesjax.sampling.storage import checkpoint
checkpoint._LEAST_SECONDS_APART, checkpoint._MAX_SHARE_OF_TIME = 0, 0.5
drawing._SECONDS_PER_ROUND = 0.005
tests.run(num_draws=20, check=False)
print("compiled", flush=True)
tests.run(checkpoint=sys.argv[1], num_draws=40_000)
"""


@pytest.mark.parametrize("num_kills", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_kill_9_at_random_moments_loses_nothing(tmp_path, num_kills):
    here = Path(__file__).parent
    command = [sys.executable, "-c", KILLED_SCRIPT, tmp_path, here, here.parents[1]]
    for delay in np.random.default_rng(0).uniform(0, 0.3 / num_kills**0.5, num_kills):
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"compiled\n"
            time.sleep(delay)
            process.kill()
    assert_same(run(checkpoint=tmp_path, num_draws=40_000), run(num_draws=40_000))


def test_a_finished_checkpoint_opens_repeats_and_extends(tmp_path, whole):
    first = run(checkpoint=tmp_path)
    for fit in (first, bj.load(tmp_path), run(checkpoint=str(tmp_path))):
        assert_same(fit, whole)
    assert_same(run(checkpoint=tmp_path, num_draws=2000), run(num_draws=2000))
    assert_same(first, whole)
    assert np.load(tmp_path / "column-0.npy").shape == (2000, 4, 4)


def test_a_checkpoint_is_summarised_in_blocks(tmp_path, monkeypatch, whole):
    monkeypatch.setattr(blocks, "VALUES_PER_PASS", 3 * 4 * 1500)
    monkeypatch.setattr(mapped, "_BYTES_AT_ONCE", 5000)
    fit = run(checkpoint=tmp_path)
    np.testing.assert_allclose(fit.summary().values, whole.summary().values)
    np.testing.assert_allclose(fit.sd["<z $é>[0]"], whole.sd["<z $é>[0]"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": DATA + 1e-9}, "other data"),
        ({"key": 1}, "key"),
        ({"thin": 2}, "thin 1, and this call has 2"),
        ({"num_chains": 2}, "num_chains"),
        ({"keep": ["rate"]}, "keep"),
        ({"dtype": np.float32}, "dtype"),
        ({"num_draws": 100}, "has 1,500 draws"),
    ],
)
def test_resuming_with_a_change_is_refused_and_touches_nothing(tmp_path, change, message):
    run(checkpoint=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(bj.ModelError, match=message):
        run(checkpoint=tmp_path, **change)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["run.npz", "column-1.npy"])
@pytest.mark.parametrize("damage", [lambda b: b[:-200], lambda b: b[:999] + b"oops" + b[1003:]])
def test_a_damaged_checkpoint_is_refused_and_left_alone(tmp_path, name, damage):
    run(checkpoint=tmp_path)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    before = contents(tmp_path)
    for attempt in (lambda: run(checkpoint=tmp_path), lambda: bj.load(tmp_path)):
        with pytest.raises(bj.ModelError, match="cut off"):
            attempt()
    assert contents(tmp_path) == before


def test_foreign_files_and_folders_are_refused(tmp_path):
    np.savez(tmp_path / "plain.npz", x=np.zeros(2))
    np.savez(tmp_path / "objects.npz", description=np.array([{}], object))
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    for name in [*before, ".", "absent"]:
        with pytest.raises(bj.ModelError):
            bj.load(tmp_path / name)
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(bj.ModelError, match="holds no run"):
            run(checkpoint=path)
    assert contents(tmp_path) == before


def test_two_runs_cannot_share_a_folder(tmp_path):
    with checkpoint.Checkpoint(tmp_path, {}, None), pytest.raises(bj.ModelError, match="Another"):
        run(checkpoint=tmp_path)


@pytest.mark.parametrize("failing_sync", [0, 14])
def test_a_full_disk_is_explained_and_leaves_the_last_checkpoint(
    tmp_path, monkeypatch, whole, failing_sync
):
    run(checkpoint=tmp_path)
    syncs = iter(range(100))

    def fsync(_):
        if next(syncs) == failing_sync:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space.*still good"):
        patch.setattr(os, "fsync", fsync)
        run(checkpoint=tmp_path, num_draws=2000)
    assert_same(bj.load(tmp_path), whole)
    assert_same(run(checkpoint=tmp_path, num_draws=2000), run(num_draws=2000))


def test_a_saved_fit_opens_without_its_model_and_extends_with_it(tmp_path, whole):
    whole.save(tmp_path / "fit")
    alone = bj.load(tmp_path / "fit")
    assert_same(alone, whole)
    np.testing.assert_array_equal(alone.draws["<z $é>"][0], whole.draws["<z $é>"][0])
    assert str(alone.summary()) == str(whole.summary()) and repr(alone) == repr(whole)
    with pytest.raises(bj.ModelError, match="needs the model"):
        alone.extend(10)
    joined = bj.load(tmp_path / "fit", logdensity, INIT, data=DATA, constraints=CONSTRAINTS)
    for fit in (joined, whole):
        assert_same(fit.extend(500), run(num_draws=2000))
    with pytest.raises(bj.ModelError, match="other data"):
        bj.load(tmp_path / "fit", logdensity, INIT, data=DATA + 1, constraints=CONSTRAINTS)


def test_a_saved_fit_keeps_its_moments_and_its_faults(tmp_path):
    with pytest.warns(bj.ConvergenceWarning):
        fit = run(keep=["rate"], until_ess=1e6, max_draws=1500)
    fit.save(tmp_path / "fit.npz")
    loaded = bj.load(tmp_path / "fit.npz")
    assert_same(loaded, fit)
    np.testing.assert_array_equal(loaded.mean["<z $é>[0]"], fit.mean["<z $é>[0]"])


def test_a_checkpoint_keeps_the_fault_of_its_cap_until_that_is_raised(tmp_path):
    with pytest.warns(bj.ConvergenceWarning, match="cap"):
        fit = run(until_ess=8000, max_draws=1500, checkpoint=tmp_path)
    assert bj.load(tmp_path).verdict == fit.verdict
    assert run(until_ess=8000, checkpoint=tmp_path).converged and bj.load(tmp_path).converged


def test_a_checkpoint_keeps_the_fault_of_its_rounding(tmp_path):
    options = {"dtype": np.float32, "checkpoint": tmp_path}
    with pytest.warns(bj.ConvergenceWarning, match="float32"):
        fit = bj.sample(lambda x: -50 * (x - 1e6) ** 2, 1e6, **options)
    assert bj.load(tmp_path).verdict == fit.verdict


@pytest.mark.parametrize("name", ["version_1.npz", "version_1"])
def test_runs_stored_by_earlier_releases_open_and_extend(name):
    path = Path(__file__).parent / "stored" / name
    fit = bj.load(path, logdensity, INIT, data=DATA, constraints=CONSTRAINTS)
    assert fit.draws["rate"].shape == (2, 30)
    np.testing.assert_allclose(np.log(fit.draws["rate"]), fit.unconstrained[..., 0])
    longer = fit.extend(2000)
    np.testing.assert_allclose(longer.draws["rate"][:, :30], fit.draws["rate"])
    assert longer.mean["rate"] == pytest.approx(3, abs=0.2)


@pytest.mark.parametrize("stats_kept", [40, 2**16])
def test_moments_stored_without_a_tally_go_on_from_their_own_count(monkeypatch, stats_kept):
    monkeypatch.setattr(keeping, "_STATS_KEPT", stats_kept)
    path = Path(__file__).parent / "stored" / "version_1_moments.npz"
    fit = bj.load(path, logdensity, INIT, data=DATA, constraints=CONSTRAINTS)
    longer = fit.extend(2000)
    assert "2 chains of 2,030 draws" in repr(longer)
    np.testing.assert_array_equal(longer.stats["energy"][:, :30], fit.stats["energy"])
    assert longer.mean["rate"] == pytest.approx(3, abs=0.2)
