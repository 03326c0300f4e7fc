"""What bayesjax raises and warns."""


class ModelError(ValueError):
    """The model, its data or an argument cannot be used. The message gives cause and remedy."""


class ConvergenceWarning(UserWarning):
    """A run finished, but its draws cannot be trusted."""
