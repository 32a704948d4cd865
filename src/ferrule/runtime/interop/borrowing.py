"""`Stream.borrow`: a view of another library's memory, by whichever protocol it speaks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrule.driver.library import card_holding
from ferrule.driver.protocol import Handle
from ferrule.errors import InputError
from ferrule.protocols import arrow, cuda_array, cudf, dlpack
from ferrule.protocols.view import CUDA, CUDA_MANAGED, HOST, Place, of_numpy
from ferrule.runtime.array import (
    Array,
    allocation_of,
    as_lease,
    layout_of,
    operand,
    set_layout,
    view_as,
)
from ferrule.runtime.event import Event
from ferrule.runtime.interop.columns import Intake
from ferrule.runtime.interop.lease import Closer, check_place, cuda_driver, lease
from ferrule.runtime.layout import Layout, ShapeLike, element_type, read_shape, strided
from ferrule.runtime.stream import Stream, state_of


def borrow(
    stream: Stream,
    source: object,
    dtype: DTypeLike | None = None,
    shape: ShapeLike | None = None,
    strides: Sequence[int] | None = None,
) -> Array:
    state = state_of(stream)
    state.scheduler.check(state.timeline)
    try:
        shared = cudf.without_copy(source) if stream.device.kind == "cuda" else source
        array = borrow_tensor(stream, shared)
        if array is None:
            with Intake(stream) as intake:
                array = intake.borrow(shared)
        if dtype is not None or shape is not None or strides is not None:
            try:
                set_layout(array, _requested_layout(layout_of(array), dtype, shape, strides))
            except BaseException:
                memory = allocation_of(array).memory
                array.close()
                if not isinstance(source, Array):  # Release the producer now: no work is pending.
                    memory.release()
                raise
    except InputError as error:
        raise refusal("borrow", source, error) from error.__cause__
    return array


def refusal(operation: str, source: object, error: InputError) -> InputError:
    return InputError(f"Cannot {operation} this {type(source).__name__}: {str(error).rstrip('.')}.")


def borrow_tensor(stream: Stream, source: Any) -> Array | None:
    """A lease on anything but Arrow memory, for which the answer is None."""
    if isinstance(source, Array):
        state = state_of(stream)
        allocation = operand(state.scheduler, source, "borrow")
        return as_lease(view_as(source, layout_of(source)), Closer(state, allocation, None))
    if isinstance(source, np.ndarray):
        check_place(state_of(stream).scheduler, HOST)
        if type(source) is not np.ndarray and np.ma.isMaskedArray(source):
            raise InputError("found a masked array, expected no nulls; use its filled()")
        return lease(stream, of_numpy(source), [source].clear, None)
    if arrow.offers_array(source):
        return None
    # DLPack goes first: PyTorch's CUDA array interface does not say which stream to wait for.
    if hasattr(source, "__dlpack__"):
        return _from_dlpack(stream, source)
    if (interface := getattr(source, "__cuda_array_interface__", None)) is not None:
        return _from_cuda_array(stream, source, interface)
    if arrow.offers_stream(source):
        return None
    raise InputError(
        "found no way to share its memory, expected __dlpack__, __cuda_array_interface__ or an "
        "Arrow capsule method; copy the values with stream.upload"
    )


def card_of(source: Any) -> int | None:
    """The ordinal of the CUDA card that holds `source`, if it says so."""
    if isinstance(source, np.ndarray):
        return None
    if hasattr(source, "__arrow_c_device_array__") and not isinstance(source, Array):
        (chunk,) = arrow.take(source)
        chunk.claim.release()
        place = chunk.place
    elif hasattr(source, "__dlpack_device__"):
        place = dlpack.place_of(source)
    elif isinstance(interface := getattr(source, "__cuda_array_interface__", None), Mapping):
        return card_holding(cuda_array.describe(interface)[0].pointer)
    else:
        return None
    return place.ordinal if place.kind in (CUDA, CUDA_MANAGED) and place.ordinal >= 0 else None


def _from_dlpack(stream: Stream, source: Any) -> Array:
    state = state_of(stream)
    scheduler, timeline = state.scheduler, state.timeline
    driver = scheduler.driver
    on_gpu = driver.kind == "cuda"
    if (taken := dlpack.take_unordered(source)) is not None:
        view, place, claim, producer = taken
    else:
        check_place(scheduler, dlpack.place_of(source))
        ours = (driver.stream_address(timeline.handle) or dlpack.LEGACY_STREAM) if on_gpu else None
        # PyTorch exports only from the current device.
        (view, place, claim), producer = scheduler.call(dlpack.take, source, ours), None
    try:
        check_place(scheduler, place)
        if producer is not None:
            arrival: Event | None = _follow(stream, producer)
        else:
            # The producer has ordered this stream only. The event passes that on to the others.
            arrival = stream.record() if on_gpu else None
    except BaseException:
        claim.release()
        raise
    return lease(stream, view, claim.release, arrival)


def _from_cuda_array(stream: Stream, source: object, interface: Any) -> Array:
    scheduler = state_of(stream).scheduler
    driver = scheduler.driver
    view, producer = cuda_array.describe(interface)
    if driver.kind != "cuda":
        raise InputError("found CUDA memory, expected host memory; use Device('cuda')")
    if view.size and view.pointer:
        kind, ordinal = scheduler.call(cuda_driver(scheduler).locate, view.pointer)
        places = {"host": HOST, "device": Place(CUDA, ordinal), "managed": Place(CUDA_MANAGED)}
        check_place(scheduler, places[kind])
    if producer is None:
        return lease(stream, view, [source].clear, None)
    return lease(stream, view, [source].clear, _follow(stream, producer), producer)


def _follow(stream: Stream, producer: int) -> Event:
    """An event on `stream` after all that is on the producer's stream so far."""
    scheduler = state_of(stream).scheduler
    driver = scheduler.driver
    theirs = scheduler.call(driver.import_stream, producer)

    def follow_producer(ours: Handle) -> None:
        # A wait captures the event's present state, so a spare can be used and stay a spare.
        event = scheduler.spare_events[-1]
        driver.record_event(theirs, event)
        driver.wait_event(ours, event)

    return scheduler.submit(state_of(stream).timeline, (), (), (), follow_producer)


def _requested_layout(
    found: Layout, dtype: DTypeLike | None, shape: ShapeLike | None, strides: Sequence[int] | None
) -> Layout:
    if dtype is not None and element_type(dtype) is not found.dtype:
        raise InputError(
            f"found {found.dtype} elements, expected dtype={element_type(dtype)}; "
            "borrow never converts, but ferrule.pack does"
        )
    lengths = found.shape if shape is None else read_shape(shape)
    if strides is None and lengths.count(-1) == 1 and (rest := -math.prod(lengths)) > 0:
        lengths = tuple(found.size // rest if n == -1 else n for n in lengths)
    steps = None if strides is None else read_shape(strides)
    if lengths == found.shape and steps in (None, found.strides):
        return found
    if not found.contiguous:
        raise InputError(
            f"found {found} with strides {found.strides}, expected contiguous memory to give "
            "another shape or strides; leave those out, or use ferrule.pack"
        )
    layout = strided(lengths, found.dtype, steps)
    if steps is None and layout.size != found.size:
        raise InputError(f"found {found.size} elements, expected {layout.size} for shape={shape}")
    if any(step % found.dtype.itemsize for step in layout.strides):
        raise InputError(
            f"found strides={steps}, expected bytes, in multiples of {found.dtype.itemsize}"
        )
    low, high = layout.span()
    if low < 0 or high > found.nbytes:
        raise InputError(
            f"found a view of bytes {low} to {high} (shape {lengths}, strides {steps}), "
            f"expected it within the declared length of {found.nbytes} bytes"
        )
    return layout
