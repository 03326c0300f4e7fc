import contextlib

import jax
import pytest


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def count_compiles():
    """`with count_compiles() as compiles:` collects one entry for each XLA compile inside."""

    @contextlib.contextmanager
    def counting():
        compiles = []

        def listen(event, seconds, **_):
            if event.endswith("backend_compile_duration"):
                compiles.append(seconds)

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield compiles
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return counting
