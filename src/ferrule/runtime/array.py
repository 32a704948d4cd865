"""A typed view of device or pinned memory, and the functions by which the runtime reaches in."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ferrule.driver.host import host_bytes
from ferrule.errors import ClosedError, InputError
from ferrule.runtime import pinned
from ferrule.runtime.allocation import Allocation
from ferrule.runtime.budget import budgets_are_locked
from ferrule.runtime.event import Event
from ferrule.runtime.layout import DType, Layout, dense, element_type, read_shape, strided
from ferrule.runtime.scheduler import Scheduler

if TYPE_CHECKING:
    from ferrule.runtime.device import Device


class Array:
    """Made by a stream (`empty`, `zeros`, `upload`, `borrow`) or by `device.pinned`.

    Slices and reshapes share its memory, which is freed after the last of them is closed or
    dropped and the last work on it is done.
    """

    __slots__ = (
        "__weakref__",
        "_address",
        "_allocation",
        "_closer",
        "_device",
        "_layout",
        "_lent",
        "_readable",
        "_readonly",
        "_writable",
    )

    _layout: Layout
    _readable: DType | Literal[False]
    _writable: DType | Literal[False]
    _lent: Allocation  # Set by a CUDA array interface export, and kept after closing.

    def __init__(
        self,
        device: Device,
        allocation: Allocation,
        address: int,
        layout: Layout,
        readonly: bool = False,
    ) -> None:
        self._device = device
        self._allocation: Allocation | None = allocation
        self._address = address
        self._readonly = readonly
        set_layout(self, layout)
        self._closer: Callable[[], Event] | None = None  # Set on a lease.

    @property
    def device(self) -> Device:
        return self._device

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def dtype(self) -> DType:
        return self._layout.dtype

    @property
    def ndim(self) -> int:
        return len(self._layout.shape)

    @property
    def size(self) -> int:
        return self._layout.size

    @property
    def nbytes(self) -> int:
        return self._layout.nbytes

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        return self._layout.strides

    @property
    def contiguous(self) -> bool:
        """Whether the elements lie in row-major order without gaps."""
        return self._layout.contiguous

    @property
    def readonly(self) -> bool:
        return self._readonly

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("An array with no dimensions has no length.")
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        allocation, layout = allocation_of(self), self._layout
        if not isinstance(rows, slice) or rows.step not in (None, 1) or not layout.shape:
            raise InputError(
                f"Only a run of rows can be sliced, as in array[2:5]; {rows!r} of {layout} cannot."
            )
        start, stop, _ = rows.indices(layout.shape[0])
        shape = (max(0, stop - start), *layout.shape[1:])
        part = strided(shape, layout.dtype, None if layout.contiguous else layout.strides)
        address = self._address + start * layout.strides[0]
        return Array(self._device, allocation, address, part, self._readonly)

    def reshape(self, *shape: Any) -> Array:
        """The same memory under another shape. One length may be -1."""
        allocation = allocation_of(self)
        asked = lengths = read_shape(shape[0] if len(shape) == 1 else shape)
        if lengths.count(-1) == 1 and (rest := -math.prod(lengths)) > 0:
            lengths = tuple(self.size // rest if n == -1 else n for n in lengths)
        if math.prod(lengths) != self.size or any(n < 0 for n in lengths):
            raise InputError(f"{self._layout} has {self.size} elements, and cannot become {asked}.")
        if not self.contiguous:
            refuse_strides(self, "reshape")
        layout = dense(lengths, self.dtype)
        return Array(self._device, allocation, self._address, layout, self._readonly)

    def close(self) -> Event | None:
        """Give up this handle, without waiting. A lease returns the event that ends its use."""
        event = self._closer() if self._closer else None
        if self._allocation is not None:
            scheduler = self._allocation.memory.scheduler
            self._readable = self._writable = False
            self._allocation = None
            # A finalizer may be calling this, in a thread that already holds either lock.
            if not (scheduler.lock.locked() or budgets_are_locked()):
                scheduler.retirement.collect(poll=False)
        return event

    def __enter__(self) -> Array:
        allocation_of(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def read(self) -> NDArray[Any]:
        """An independent copy of a pinned array, taken after all earlier work on it."""
        return pinned.host_access(self._open_pinned("read"), lambda: host_view(self).copy())

    def write(self, values: ArrayLike) -> None:
        """Fill a pinned array, after all earlier work on it. For a part, write to a slice."""
        allocation = self._open_pinned("write")
        source = self._convert(values)
        allocation.check_unfrozen()
        if self._readonly:
            raise InputError(f"write: {self._layout} is read-only.")
        pinned.host_access(allocation, lambda: np.copyto(host_view(self), source))

    @contextmanager
    def map(self, dtype: DTypeLike | None = None) -> Iterator[NDArray[Any]]:
        """A pinned array as NumPy for one scope; with `dtype`, its bytes as a vector of that type.

        Earlier work on it is waited for, and new work is refused until the scope ends.
        """
        allocation = self._open_pinned("map")
        frozen = allocation.history.is_frozen(self._address, self.nbytes)
        view = host_view(self, allocation, writable=not (self._readonly or frozen))
        if dtype is not None:
            element = element_type(dtype)
            if self.nbytes % element.itemsize:
                raise InputError(f"map: {self.nbytes} bytes are no whole number of {element}.")
            view = view.reshape(-1).view(element)
        with pinned.mapped(allocation):
            try:
                yield view
            finally:
                view.flags.writeable = False

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        return _exports().to_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, ordinal = _exports().place_of(self)
        return kind, ordinal

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # The consumer holds the Array and nothing else, so closing it must not free the memory.
        self._lent, description = _exports().to_cuda_array(self)
        return dict(description)

    def __arrow_c_device_array__(self, requested_schema: object = None, **options: object) -> Any:
        return _exports().to_arrow(self, options)

    def __array__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise InputError("A ferrule.Array is not NumPy memory. Use stream.download(array).")

    def __reduce__(self) -> NoReturn:
        raise InputError("A ferrule.Array cannot be copied or pickled. Use stream.download(array).")

    def __repr__(self) -> str:
        allocation, scheduler = self._allocation, self._device._state.scheduler
        if allocation is None or scheduler.refusal:
            state = ", broken" if scheduler.fault else ", closed"
        elif allocation.gate is None:
            state = ", mapped" if allocation.memory.mapped else ", closed"
        else:
            state = ", pinned" * allocation.memory.pinned + ", read-only" * self._readonly
        return f"<Array {self._layout} on {scheduler.label}{state}>"

    def _open_pinned(self, operation: str) -> Allocation:
        allocation = allocation_of(self)
        if not allocation.memory.pinned:
            raise InputError(
                f"{operation} needs an array from device.pinned(), not {self!r}. "
                "Use stream.download or stream.copy."
            )
        return allocation

    def _convert(self, values: ArrayLike) -> NDArray[Any]:
        """Python numbers take this array's type. Typed data must have it already."""
        try:
            source = np.asarray(values)
            plain = not hasattr(values, "dtype") and source.dtype.kind in "iuf"
            if plain and not (source.size and source.dtype.kind == "f" and self.dtype.kind in "iu"):
                source = np.asarray(values, self.dtype)
        except (ValueError, OverflowError) as error:
            raise InputError(f"write: the values do not fit {self._layout}: {error}") from None
        if source.dtype.newbyteorder("=") != self.dtype or source.size != self.size:
            raise InputError(
                f"write: the array is {self._layout}, but the values are {source.dtype.name}"
                f"{list(source.shape)}. Type and length must match; for a part, write to a slice."
            )
        return source.reshape(self.shape)


def set_layout(array: Array, layout: Layout) -> None:
    array._layout = layout
    # The element type if a kernel may take the array, else False, so that a launch tests only this.
    array._readable = layout.dtype if layout.contiguous else False
    array._writable = False if array._readonly else array._readable


def allocation_of(array: Array) -> Allocation:
    """Refuses an array that is closed, or whose device is."""
    allocation = array._allocation
    if allocation is None or (allocation.gate is None and not allocation.memory.mapped):
        raise ClosedError(f"{array!r} cannot be used. Close an array only after its last use.")
    allocation.memory.scheduler.check()
    return allocation


def refuse_strides(array: Array, operation: str) -> NoReturn:
    raise InputError(
        f"{operation} needs a contiguous array, but {array._layout} has strides "
        f"{array.strides}. Make it contiguous before borrowing it, or use ferrule.pack."
    )


def host_view(array: Array, owner: object = None, writable: bool = True) -> NDArray[Any]:
    """NumPy's view of memory that the host can address. Nothing is waited for."""
    layout = array._layout
    low, high = (0, layout.nbytes) if layout.contiguous else layout.span()
    raw = host_bytes(array._address + low, high - low, owner)
    if not writable:
        raw.flags.writeable = False
    return np.ndarray(layout.shape, layout.dtype, raw, -low, layout.strides)


def operand(scheduler: Scheduler, array: object, operation: str, write: bool = False) -> Allocation:
    """The allocation behind an array that this device may read, or write."""
    if not isinstance(array, Array):
        raise InputError(
            f"{operation} needs a ferrule.Array, not {type(array).__name__}. "
            "Make one with stream.upload or stream.borrow."
        )
    allocation = allocation_of(array)
    allocation.admit(scheduler)
    if write and array._readonly:
        raise InputError(
            f"{operation} would write to {array._layout}, which is read-only. "
            "Copy it into an array from stream.empty first."
        )
    return allocation


def outlive_device(array: Array) -> None:
    """Keep the memory until the array goes, for a thread that uses it while the device closes."""
    allocation_of(array).memory.outlives_device = True


def address_of(array: Array) -> int:
    return array._address


def layout_of(array: Array) -> Layout:
    return array._layout


def as_lease(array: Array, closer: Callable[[], Event]) -> Array:
    """Make `array.close()` call `closer`, and return its event."""
    array._closer = closer
    return array


def view_as(array: Array, layout: Layout, skip: int = 0) -> Array:
    """Another view of the same allocation, from `skip` bytes after the first element. Unchecked."""
    allocation = allocation_of(array)
    return Array(array._device, allocation, array._address + skip, layout, array._readonly)


def _exports() -> Any:
    from ferrule.runtime.interop import exports  # A higher layer, which imports this module.

    return exports
