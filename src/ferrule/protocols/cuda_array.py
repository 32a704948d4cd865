"""The CUDA array interface, versions 0 to 3."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from ferrule.errors import InputError
from ferrule.protocols.view import StridedView, element_type, row_major

VERSION = 3


def describe(interface: Mapping[str, Any]) -> tuple[StridedView, int | None]:
    """The view, and the stream on which the producer may still be working on it."""
    try:
        version = operator.index(interface["version"])
        pointer, readonly = interface["data"]
        pointer = operator.index(pointer or 0)
        shape = tuple(map(operator.index, interface["shape"]))
        dtype = np.dtype(interface["typestr"])
        strides, stream = interface.get("strides"), interface.get("stream")
        strides = None if strides is None else tuple(map(operator.index, strides))
        stream = None if stream is None else operator.index(stream)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"found a malformed __cuda_array_interface__ ({error!r}), expected a dict with "
            "version, data, shape and typestr"
        ) from error
    if not 0 <= version <= VERSION:
        raise InputError(
            f"found interface version {version}, expected 0 to {VERSION}; upgrade ferrule"
        )
    if interface.get("mask") is not None:
        raise InputError("found a mask of nulls, expected none; fill or drop the null values")
    if stream is not None and stream <= 0:
        raise InputError(
            f"found stream {stream} in the CUDA array interface, expected None, 1 (the legacy "
            "default stream), 2 (the per-thread default stream) or a stream handle"
        )
    if strides is None:
        strides = row_major(shape, dtype.itemsize)
    elif len(strides) != len(shape):
        raise InputError(f"found strides {strides}, expected one for each length of {shape}")
    return StridedView(pointer, shape, strides, element_type(dtype), bool(readonly)), stream


def export(view: StridedView, stream: int | None) -> dict[str, Any]:
    """The interface of a view that is ready on `stream`."""
    return {
        "version": VERSION,
        "data": (view.pointer if view.size else 0, view.readonly),
        "shape": view.shape,
        "strides": None if view.contiguous else view.strides,
        "typestr": view.dtype.str,
        "stream": stream,
    }
