"""What bayesjax raises and warns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class ModelError(ValueError):
    """The model, its data or an argument cannot be used. The message gives cause and remedy."""


class ConvergenceWarning(UserWarning):
    """A run finished, but its draws cannot be trusted."""


@contextmanager
def citing(warnings: Sequence[str]) -> Iterator[None]:
    """Adds a model's warnings to an error: they are its likelier cause, and no verdict follows."""
    try:
        yield
    except ModelError as error:
        if not warnings:
            raise
        raise ModelError(" ".join([str(error), "Look first at this:", *warnings])) from None
