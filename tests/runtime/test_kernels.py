"""Launching: arguments are checked against the real signature, and sizes against the device."""

import gc
import struct

import ml_dtypes
import numpy as np
import pytest

from ferrule import ClosedError, InputError, Kernel, UnavailableError
from ferrule.runtime import Array
from ferrule.runtime.array import allocation_of
from ferrule.runtime.layout import strided
from ferrule.testing import Latch
from tests.runtime.kernels import FILL, SCALE, SOURCE, add, fill, full, values


def store(out, *numbers):
    out[:] = numbers


NUMBERS = Kernel(
    """
    #include <stdint.h>
    __global__ void numbers(double* out, int8_t a, uint16_t b, int c, uint64_t d, float e, double f) {
      out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = e; out[5] = f;
    }""",  # noqa: E501
    "numbers",
    signature="double*, int8_t, uint16_t, int, uint64_t, float, double",
    cpu=store,
)
ODDITIES = Kernel(
    """
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>
    struct Pair { int a; double b; };
    __global__ void oddities(double* out, bool flag, Pair pair, __half h, __nv_bfloat16 b) {
      out[0] = flag; out[1] = pair.a; out[2] = pair.b;
      out[3] = __half2float(h); out[4] = __bfloat162float(b);
    }""",
    "oddities",
    signature="double*, bool, struct[16], __half, __nv_bfloat16",
    cpu=lambda out, flag, pair, h, b: store(out, flag, *struct.unpack("id", pair), h, b),
)
FIRST_BYTE = Kernel(
    """__global__ void first_byte(const void* x, int* y) {
      if (y) *y = x ? *static_cast<const unsigned char*>(x) : -1;
    }""",
    "first_byte",
    signature="const void*, int*",
    cpu=lambda x, y: y is None or y.fill(-1 if x is None else x.view(np.uint8)[0]),
)


def view_of(array, strides=None, readonly=False):
    layout = strided(array.shape, array.dtype, strides)
    return Array(array.device, allocation_of(array), array._address, layout, readonly)


def test_python_numbers_become_the_declared_type(stream):
    out = stream.empty(6, "float64")
    for _ in range(2):
        stream.launch(NUMBERS, 1, 1, out, -128, np.int64(65535), True, 2**63, 0.1, 3)
        assert stream.download(out).tolist() == [-128, 65535, 1, 2**63, float(np.float32(0.1)), 3]


def test_bools_structs_and_half_precision_pass_by_value(stream):
    out, pair = stream.empty(5, "float64"), struct.pack("id", 7, 2.5)
    stream.launch(ODDITIES, 1, 1, out, True, pair, 0.1, 0.1)
    halves = [float(np.float16(0.1)), float(ml_dtypes.bfloat16(0.1))]
    assert stream.download(out).tolist() == [1, 7, 2.5, *halves]
    for flag, raw in (("yes", pair), (2, pair), (True, pair[:8]), (True, 5)):
        with pytest.raises(InputError, match="Argument [23]"):
            stream.launch(ODDITIES, 1, 1, out, flag, raw, 0, 0)


def test_numbers_that_do_not_fit_are_refused(stream):
    out = stream.zeros(6, "float64")
    wrong = [(0, 128), (1, -1), (2, 2**31), (2, 2.0), (2, None), (2, out), (3, 2**64), (4, 1e39)]
    for index, value in [*wrong, (4, "1"), (5, 1j), (5, np.ones(2))]:
        numbers = [1] * 6
        numbers[index] = value
        with pytest.raises(InputError, match=f"Argument {index + 2} .* of kernel 'numbers'"):
            stream.launch(NUMBERS, 1, 1, out, *numbers)
    assert values(stream, out) == {0}


def test_the_count_of_arguments_is_checked(stream):
    x = full(stream, 1)
    for arguments in ((), (x, 1), (x, 1, 8, 0)):
        with pytest.raises(InputError, match=rf"fill\(int\*, int, int\) takes 3.*{len(arguments)}"):
            stream.launch(FILL, 1, 1, *arguments)


def test_a_pointer_takes_only_a_contiguous_array_of_its_type(stream):
    good, closed = stream.upload(np.ones((2, 4), np.float32)), stream.empty(8, "float32")
    closed.close()
    stream.launch(SCALE, 1, 32, good, good, 2.0, 8)
    for bad, error, message in (
        (stream.zeros(8, "float64"), InputError, r"float32, not float64\[8\]"),
        (view_of(good, strides=(4, 8)), InputError, "contiguous"),
        (stream.borrow(good, shape=(4, 2), strides=(4, 16)), InputError, "contiguous"),
        (np.ones(8, np.float32), InputError, "stream.upload"),
        (good._address, InputError, "not int"),
        (0, InputError, "not int"),
        (closed, ClosedError, "closed"),
    ):
        for arguments in ((bad, good), (good, bad)):
            with pytest.raises(error, match=message):
                stream.launch(SCALE, 1, 32, *arguments, 2.0, 8)
    assert values(stream, good) == {2}


def test_a_read_only_array_is_refused_as_a_write(stream):
    x, y = view_of(full(stream, 1), readonly=True), full(stream, 0)
    add(stream, x, y)
    for write in (lambda: fill(stream, x[:4], 2), lambda: stream.copy(x, y)):
        with pytest.raises(InputError, match="read-only"):
            write()
    assert values(stream, x) == values(stream, y) == {1}


def test_void_takes_any_type_and_none_is_null(stream):
    y = full(stream, 0)[:1]
    for dtype in ("uint8", "int64"):
        stream.launch(FIRST_BYTE, 1, 1, stream.upload(np.full(2, 7, dtype)), y)
        assert values(stream, y) == {7}
    stream.launch(FIRST_BYTE, 1, 1, None, y)
    stream.launch(FIRST_BYTE, 1, 1, None, None)
    assert values(stream, y) == {-1}


def test_launch_sizes_are_checked(device, stream):
    x = full(stream, 1)
    for grid, block in ((np.int64(2), [4]), ((2, 1), (4, 1, 1)), ((1, 2, 2), 1024)):
        stream.launch(FILL, grid, block, x, 2, 8)
    for grid in (0, -1, 2**31, (1, 65536), (1, 1, 1, 1), (), 1.5, None):
        with pytest.raises(InputError, match="the grid is"):
            stream.launch(FILL, grid, 1, x, 3, 8)
    for block in (0, 1025, (64, 32), (1, 1, 65)):
        with pytest.raises(InputError, match="block"):
            stream.launch(FILL, 1, block, x, 3, 8)
    for shared in (-1, device.limits.shared_memory + 1):
        with pytest.raises(InputError, match="shared memory"):
            stream.launch(FILL, 1, 1, x, 3, 8, shared=shared)
    assert values(stream, x) == {2}
    fill(stream, x, 4, shared=device.limits.shared_memory)
    assert values(stream, x) == {4}


def test_the_signature_may_come_from_the_compiler(compiler, stream):
    kernel = Kernel(SOURCE, "fill", cpu=lambda y, value, n: y.fill(value))
    x = full(stream, 1)
    stream.launch(kernel, 1, 8, x, 2, 8)
    with pytest.raises(InputError, match="int32"):
        stream.launch(kernel, 1, 8, stream.empty(8, "float32"), 2, 8)
    assert values(stream, x) == {2}


def test_a_dropped_kernel_still_runs(stream):
    kernel = Kernel(SOURCE, "fill", signature="int*, int, int", cpu=lambda y, v, n: y.fill(v))
    x = full(stream, 1)
    with Latch(stream):
        stream.launch(kernel, 1, 8, x, 2, 8)
        del kernel
        gc.collect(0)
    assert values(stream, x) == {2}


def test_a_cpu_function_gets_shaped_views_and_cannot_write_through_const(simulated):
    stream, seen = simulated.stream(), []
    kernel = Kernel(
        None, "look", signature="const int*, int*, float", cpu=lambda *a: seen.extend(a)
    )
    stream.launch(kernel, 1, 1, stream.zeros((2, 3), "i4"), stream.zeros(4, "i4"), 2).wait()
    assert [(view.shape, view.flags.writeable) for view in seen[:2]] == [((2, 3), 0), ((4,), 1)]
    assert repr(seen[2]) == "2.0"


def test_a_kernel_needs_code_for_the_device(device, stream):
    only_cpu = Kernel(None, "fill", signature="int*, int, int", cpu=print)
    kernel = only_cpu if device.kind == "cuda" else Kernel(SOURCE, "fill")
    with pytest.raises(UnavailableError, match="cpu= function"):
        stream.launch(kernel, 1, 1, full(stream, 1), 1, 8)
    with pytest.raises(InputError, match="ferrule.Kernel"):
        stream.launch(SOURCE, 1, 1)


@pytest.mark.parametrize("declared", ["const float4*, float2*", None])
def test_a_vector_pointer_takes_only_an_aligned_array(stream, declared, request):
    if declared is None:
        request.getfixturevalue("compiler")
    source = """extern "C" __global__ void ends(const float4* x, float2* y) {
        if (y) *y = make_float2(x->x, x->w);
    }"""

    def on_cpu(x, y):
        if y is not None:
            y[:2] = x[0], x[3]

    ends = Kernel(source, "ends", signature=declared, cpu=on_cpu)
    x, y = stream.upload(np.arange(8, dtype=np.float32)), stream.zeros(4, "float32")
    stream.launch(ends, 1, 1, x, None)
    stream.launch(ends, 1, 1, x[4:], y[2:])
    with pytest.raises(InputError, match=r"Argument 1 .* multiple of 16 bytes.* 8 bytes past"):
        stream.launch(ends, 1, 1, x[2:], y)
    with pytest.raises(InputError, match=r"Argument 2 .* multiple of 8 bytes.* 4 bytes past"):
        stream.launch(ends, 1, 1, x, y[1:])
    assert stream.download(y).tolist() == [0, 0, 4, 7]
