"""A contiguous view as an Arrow device array."""

import ctypes
import math

from ferrule.errors import InputError
from ferrule.protocols import arrow_abi as abi
from ferrule.protocols.capsule import address_in
from ferrule.protocols.view import Place, StridedView, is_bfloat16


def check(view: StridedView) -> None:
    """Refuse what Arrow cannot describe."""
    if is_bfloat16(view.dtype):
        raise InputError("Arrow export: found bfloat16, which Arrow has no type for; use DLPack")
    if not view.contiguous:
        raise InputError(
            f"Arrow export: found shape {view.shape} with strides {view.strides}, expected "
            "contiguous rows; use DLPack, or ferrule.pack for a contiguous copy"
        )


def export(
    view: StridedView, place: Place, event: int | None, owner: object
) -> tuple[object, object]:
    """Schema and array capsules: a column of numbers, in one fixed-size list per further axis.

    `owner` is held until the consumer releases the array. That may happen on any thread, during an
    exception or at exit, so pyarrow builds the structs, with callbacks written in C++. It takes
    the memory for the host's and never reads it; we fill in the real device.
    """
    import pyarrow as pa

    handle = ctypes.c_void_p(event)
    shape = view.shape or (1,)
    values = pa.foreign_buffer(view.pointer, view.size * view.dtype.itemsize, (owner, handle))
    column = pa.Array.from_buffers(pa.from_numpy_dtype(view.dtype), view.size, [None, values], 0)
    for axis in range(len(shape) - 1, 0, -1):
        column = pa.Array.from_buffers(
            pa.list_(column.type, shape[axis]), math.prod(shape[:axis]), [None], 0, 0, [column]
        )
    schema, array = column.__arrow_c_device_array__()
    del column, values  # A debugger that printed them would read device memory from the host.
    struct = abi.DeviceArray.from_address(address_in(array, b"arrow_device_array"))
    if not place.on_host:
        struct.device_type, struct.device_id = place
        if event is not None:
            struct.sync_event = ctypes.pointer(handle)
    return schema, array
