import gc

import jax
import pytest

# Tracing makes millions of short-lived objects, and each collection also walks JAX's caches.
gc.set_threshold(100_000, 20, 20)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compiles():
    """A list that gains an entry at each XLA compile."""
    events = []

    def record(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield events
    jax.monitoring.unregister_event_duration_listener(record)
