"""Every error that ferrule raises on purpose."""


class FerruleError(Exception):
    """The base of all of ferrule's errors."""


class InputError(FerruleError, ValueError):
    """An argument, or the data it points to, cannot be used."""


class OwnershipError(FerruleError):
    """An object was given to a device or stream that does not own it."""


class ClosedError(FerruleError):
    """An object was used after it was closed."""


class UnavailableError(FerruleError):
    """A device, or a library that the call needs, is missing or unusable."""


class CompileError(FerruleError):
    """A kernel did not compile or load. `stage` is "compile", "load" or "entry" (not found)."""

    stage = "compile"
    log = ""


# With MemoryError second, `__new__` could not be called, as Dask does to bring an error back.
class OutOfMemoryError(MemoryError, FerruleError):
    """An allocation did not fit."""


class BudgetError(OutOfMemoryError):
    """An allocation did not fit its budget."""


class DeviceError(FerruleError):
    """The device or its driver failed."""


class SkippedRowsWarning(UserWarning):
    """Invalid rows were left out, as `invalid="skip"` asked."""


class EmptyClustersWarning(UserWarning):
    """K-means ended with clusters that hold no row."""
