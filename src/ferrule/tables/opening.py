"""`open_source`: tell what kind of thing holds the vectors, without importing its library."""

import contextlib
import os
import sys
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.errors import InputError
from ferrule.protocols.cudf import is_cudf
from ferrule.tables.buffers import Values, nulls, number_dtype, plain, to_numpy
from ferrule.tables.limits import MAX_WIDTH, SAMPLE_ROWS, check_width
from ferrule.tables.matrices import MatrixSource, ResidentSource
from ferrule.tables.packed import require_bytes
from ferrule.tables.parts import MemoryPart, NoRowsError, Spill, StreamPart
from ferrule.tables.source import MATRIX_COLUMN, Source
from ferrule.tables.spec import Vectors
from ferrule.tables.table import TableSource
from ferrule.tables.wording import printable, reading

_DATASET_LIBRARIES = {"datasets", "deltalake", "hudi", "lance", "pyarrow", "pyiceberg"}
_HOST_DEVICES = (1, 3)  # DLPack's and Arrow's codes for ordinary and for pinned host memory.

# A reader can be consumed only once, so its rows are kept for as long as it lives.
_consumed: weakref.WeakKeyDictionary[Any, StreamPart] = weakref.WeakKeyDictionary()


def open_source(
    anything: Any, *, like: Source | None = None, any_width: bool = False, packed: bool = False
) -> Source:
    """Open whatever holds vectors. An open source is returned itself, with one more owner.

    `like` is the source that these vectors will be compared with. It gives the order of
    dimensions that are named columns, and the width of an input that has no rows. `any_width`
    lifts the limit on the width of a matrix in memory, for one that holds scores. `packed`
    says that the vectors are bits, as they are if `like`'s are.
    """
    packed = packed or (like is not None and like.packed)
    if isinstance(anything, Source):
        source = anything.hold()
    elif not packed and getattr(type(anything), "is_cuda", None) is not None and anything.is_cuda:
        return ResidentSource(anything, "the Tensor")  # DLPack's answer would slow one query.
    else:
        spec = anything if isinstance(anything, Vectors) else Vectors(anything)
        spec = replace(spec, _packed=True) if packed else spec
        if like is not None and spec.invalid == "skip" and not like.any_width:
            spec = replace(spec, _expected_width=like.width)
        try:
            source = _open(spec.source, spec)
        except NoRowsError:
            if like is None or like.resident is not None:
                raise
            source = MatrixSource(np.empty((0, like.width), like.dtype), "the empty input")
        source.skip_invalid, source.keep = spec.invalid == "skip", spec.keep
        source.dims = spec.dims
        if not any_width and source.resident is None and source.width > MAX_WIDTH:
            with source:
                check_width(source.width, source.name)
        packed = source.packed = spec._packed
    try:
        if packed and source.resident is None:
            require_bytes(source.dtype, source.name)
        if like is not None:
            _pair(source, like)
    except BaseException:
        source.close()
        raise
    return source


def _pair(source: Source, like: Source) -> None:
    source.align(like.columns_used)
    for empty, other in ((source, like), (like, source)):
        if empty.any_width:
            shape = getattr(other.resident, "shape", None) or (1,)
            empty.width = other.width or other.dims or shape[-1]
            return


def _open(data: Any, spec: Vectors) -> Source:
    if isinstance(data, np.ndarray):
        return _from_numpy(data, spec, "the array")
    if isinstance(data, str | os.PathLike):
        return _from_files([data], spec)
    if isinstance(data, bytes | bytearray) and spec._packed:
        return _from_numpy(np.frombuffer(data, np.uint8), spec, "the bytes")
    if isinstance(data, list | tuple):
        if data and all(isinstance(item, str | os.PathLike) for item in data):
            if _are_base64(data, spec):
                from ferrule.tables.frames import from_objects

                return _from_arrow(from_objects(data), spec, "the list")
            return _from_files(data, spec)
        if data and all(isinstance(item, pa.RecordBatch | pa.Table) for item in data):
            return _from_iterator(iter(data), spec, "the list")
        if not data:
            raise NoRowsError("The list is empty: it holds neither paths nor vectors.")
        return _from_sequence(data, spec, "the list")
    library = type(data).__module__.partition(".")[0]
    name = f"the {type(data).__name__}"
    if is_cudf(data):
        from ferrule.tables.cudf import open_cudf

        return open_cudf(data, spec, name)
    if getattr(data, "requires_grad", False) is True:
        data = data.detach()
    if _is_resident(data, library):
        return _from_device(data, spec, name)
    with reading(name):
        if library == "pandas" and hasattr(data, "index"):
            from ferrule.tables.frames import from_pandas

            return _from_arrow(from_pandas(data), spec, name)
        if library == "polars" and hasattr(data, "collect"):
            data = data.collect()
        if isinstance(data, pa.Table | pa.RecordBatch | pa.Array | pa.ChunkedArray):
            return _from_arrow(data, spec, name)
        if library == "polars" and hasattr(data, "__arrow_c_stream__"):
            return _from_arrow(pa.chunked_array(data), spec, name)
        libraries = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
        if libraries & _DATASET_LIBRARIES and (source := _from_dataset(data, spec, name)):
            return source
        if hasattr(data, "__arrow_c_array__"):
            return _from_arrow(pa.array(data), spec, name)
        if hasattr(data, "__arrow_c_stream__"):
            return _from_stream(data, spec, name)
    if isinstance(data, Iterator):
        return _from_iterator(data, spec, name)
    if isinstance(data, Mapping):
        from ferrule.tables.frames import from_columns

        return _from_arrow(from_columns(data), spec, name)
    return _from_numpy(_host_array(data, library), spec, name)


def _are_base64(texts: Any, spec: Vectors) -> bool:
    """As embedding services return them. A name such as "Parts/2024/a1Xq0" may still be a path."""
    from ferrule.tables.encoded import looks_encoded

    if spec.filesystem is not None or not all(isinstance(text, str) for text in texts):
        return False
    first = texts[:SAMPLE_ROWS]
    return 2 * sum(map(looks_encoded, first)) > len(first) and not any(map(os.path.exists, first))


def _is_resident(data: Any, library: str) -> bool:
    if hasattr(data, "__dlpack_device__") and library != "pyarrow":
        if library == "ferrule":
            return True
        try:
            return data.__dlpack_device__()[0] not in _HOST_DEVICES
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot use the {type(data).__name__}: {error}. Put it on one GPU, or the host."
            ) from error
    if _is_device_arrow(data):
        on_host = getattr(data, "device_type_id", 1) in _HOST_DEVICES
        also_plain = hasattr(data, "__arrow_c_array__") or hasattr(data, "__arrow_c_stream__")
        return not (on_host and getattr(data, "is_cpu", also_plain))
    return hasattr(data, "__cuda_array_interface__")


def _is_device_arrow(data: Any) -> bool:
    return hasattr(data, "__arrow_c_device_array__") or hasattr(data, "__arrow_c_device_stream__")


def _from_device(data: Any, spec: Vectors, name: str) -> Source:
    if not _is_device_arrow(data) or hasattr(data, "__dlpack__"):
        _refuse_columns(spec, name)
    if spec.id is not None:
        raise InputError(
            f"vectors: {name} is in device memory, and ids are read on the host. "
            "Leave out `id`, and look the ids up by the row numbers in the result."
        )
    return ResidentSource(data, name, spec.column or ())


def _host_array(data: Any, library: str) -> Values:
    kind = type(data).__name__
    try:
        if library == "torch" and str(data.dtype) == "torch.bfloat16":
            import ml_dtypes

            return np.asarray(
                data.view(sys.modules["torch"].int16).numpy().view(ml_dtypes.bfloat16)
            )
        if hasattr(data, "__array__") or hasattr(data, "__array_interface__"):
            return np.asarray(data)
        if hasattr(data, "__dlpack__"):
            return np.from_dlpack(data)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read the {kind} as a matrix: {printable(str(error))}") from error
    if hasattr(data, "toarray"):
        raise InputError(f"The {kind} is sparse, and vectors must be dense: pass its .toarray().")
    raise InputError(
        f"Cannot read vectors from {kind}. Pass a path, glob or folder, an Arrow table or dataset, "
        "a data frame, a generator of batches, or a NumPy, PyTorch, CuPy or JAX matrix."
    )


def _refuse_columns(spec: Vectors, name: str) -> None:
    if spec.column is not None or spec.id is not None:
        raise InputError(
            f"vectors: {name} is a bare matrix and has no columns to name. "
            "Leave out `column` and `id`, or pass a table."
        )


def _from_files(paths: Any, spec: Vectors) -> Source:
    from ferrule.tables.files import open_files

    return open_files(paths, spec)


def _from_numpy(array: Values, spec: Vectors, name: str) -> Source:
    if array.dtype.names and array.ndim == 1:
        from ferrule.tables.frames import from_columns

        return _from_arrow(from_columns({n: array[n] for n in array.dtype.names}), spec, name)
    if array.dtype.kind in ("OU" if spec.decode else "O") and array.ndim in (1, 2):
        return _from_sequence(array.tolist(), spec, name)
    _refuse_columns(spec, name)
    return MatrixSource(array, name, spec.dims)


def _from_sequence(rows: Any, spec: Vectors, name: str) -> Source:
    array = None
    with contextlib.suppress(ValueError, TypeError, RuntimeError):
        array = np.asarray(rows)
    if (
        array is not None
        and array.dtype.kind not in ("OSU" if spec.decode or spec._packed else "O")
        and not array.dtype.names
    ):
        if spec._packed and array.dtype.kind == "i" and ((array >= -128) & (array <= 255)).all():
            array = array.astype(np.uint8)  # Python's integers have no size of their own.
        return _from_numpy(array, spec, name)
    from ferrule.tables.frames import from_objects

    return _from_arrow(from_objects(rows), spec, name)


def _from_arrow(data: Any, spec: Vectors, name: str) -> Source:
    if isinstance(data, pa.Array):
        data = pa.chunked_array([data])
    if isinstance(data, pa.RecordBatch):
        data = pa.Table.from_batches([data])
    elif isinstance(data, pa.ChunkedArray):
        if pa.types.is_struct(data.type):
            data = pa.Table.from_arrays(data.flatten(), [field.name for field in data.type])
        elif number_dtype(data.type) is not None:
            return _from_numpy(_one_vector(plain(data.combine_chunks())), spec, name)
        else:
            label = spec.column[0] if spec.column else MATRIX_COLUMN
            data = pa.Table.from_arrays([data], [label])
    return TableSource([MemoryPart(data, name)], spec, name)


def _one_vector(numbers: pa.Array) -> Values:
    values = to_numpy(numbers)
    return np.ma.masked_array(values, nulls(numbers)) if numbers.null_count else values


def _from_dataset(data: Any, spec: Vectors, name: str) -> Source | None:
    from ferrule.tables import datasets

    spill = Spill()
    with datasets.calling(name):
        if (batches := datasets.batches_of(data)) is not None:
            return _from_iterator(batches, spec, name)
        parts = datasets.parts_of(data, name, spill)
    return None if parts is None else TableSource(parts, spec, name, spill=spill)


def _from_iterator(items: Iterator[Any], spec: Vectors, name: str) -> Source:
    from ferrule.tables.generators import stream_of

    remembered = type(items).__weakrefoffset__ != 0
    part = _consumed.get(items) if remembered else None
    if part is None:
        try:
            part = stream_of(items, name)
        except NoRowsError as error:
            # An empty answer must not stand for one whose queries an earlier call used up.
            raise error if remembered else InputError(*error.args) from None
        if remembered:
            _consumed[items] = part
    source = TableSource([part], spec, name)
    source.count_rows()
    return source


def _from_stream(data: Any, spec: Vectors, name: str) -> Source:
    one_pass = isinstance(data, pa.RecordBatchReader)
    part = _consumed.get(data) if one_pass else None
    spill = None if one_pass else Spill()
    if part is None:
        try:
            reader = pa.RecordBatchReader.from_stream(data)
        except pa.ArrowInvalid as error:
            if "non-struct" not in str(error):
                raise
            return _from_arrow(pa.chunked_array(data), spec, name)
        part = StreamPart(reader, reader.schema, name, spill or Spill())
        if one_pass:
            _consumed[data] = part
    source = TableSource([part], spec, name, spill=spill)
    # Read to the end now: DuckDB silently ends a stream when its connection runs another query.
    source.count_rows()
    return source
