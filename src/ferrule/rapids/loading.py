"""Importing RAPIDS, which is optional."""

from importlib import import_module
from typing import Any

from ferrule.errors import UnavailableError


def require(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise UnavailableError(
            f"This needs {package}, which could not be imported ({error}). "
            f"Run: pip install {package}-cu13 (or {package}-cu12, for a CUDA 12 driver)"
        ) from error
