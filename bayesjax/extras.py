"""Packages that only some features need."""

import importlib
from typing import Any


def require(module: str, feature: str) -> Any:
    """The imported `module`, or an error that says what to install."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        raise ModuleNotFoundError(
            f"{feature} needs {package}. Install it with: pip install {package}", name=package
        ) from error
