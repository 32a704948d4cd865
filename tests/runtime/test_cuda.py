"""What only a real card shows."""

import numpy as np
import pytest

from ferrule import CompileError, Device, InputError, Kernel, OutOfMemoryError, UnavailableError
from ferrule.runtime import diagnose
from tests.runtime.helpers import in_thread
from tests.runtime.kernels import SOURCE, fill, full, values, warm_up


@pytest.fixture
def cuda(gpu):
    from ferrule.driver import cuda

    return cuda


@pytest.fixture
def ptx(gpu):
    return Kernel(SOURCE, "fill")._compile("compute_75").image.decode()


def test_the_card_is_described(gpu):
    assert (gpu.kind, gpu.fallback_reason) == ("cuda", None)
    assert gpu.limits.compute_capability >= (7, 5)
    assert diagnose("cuda")["name"] == gpu.name
    with pytest.raises(UnavailableError, match="no cuda:99"):
        Device("cuda:99")


def test_streams_do_not_block_on_the_default_stream(gpu, cuda):
    for stream in (*gpu.streams, gpu.stream()):
        handle = stream.__cuda_stream__()[1]
        assert gpu._scheduler.call(cuda.call, "cuStreamGetFlags", handle) == 1


def test_a_thread_without_a_context_is_left_without_one(gpu, cuda):
    def work():
        with Device("cuda") as device, device.stream() as stream:
            warm_up(stream)
            during = int(cuda.call("cuCtxGetCurrent"))
        return during, int(cuda.call("cuCtxGetCurrent"))

    assert in_thread(work) == (0, 0)


def test_a_wrapped_stream_is_ordered_and_not_destroyed(gpu, cuda):
    call = gpu._scheduler.call
    foreign = call(cuda.call, "cuStreamCreate", 1)
    own = gpu.stream()
    x = full(own, 1)
    for value, handle in enumerate((foreign, int(foreign), 0)):
        with gpu.wrap_stream(handle) as wrapped:
            assert wrapped.__cuda_stream__() == (0, int(handle))
            fill(wrapped, x, value)
            assert values(own, x) == {value}
    call(cuda.call, "cuStreamSynchronize", foreign)
    call(cuda.call, "cuStreamDestroy", foreign)
    with pytest.raises(InputError, match="__cuda_stream__"):
        gpu.wrap_stream("default")


def test_external_orders_raw_driver_work(gpu, cuda):
    first, second = gpu.stream(), gpu.stream()
    x = full(first, 1)
    with second.external(writes=x) as scope:
        cuda.call("cuMemsetD32Async", scope.address(x), 7, x.size, scope.__cuda_stream__()[1])
    assert values(first, x) == {7}


def test_the_drivers_own_refusal_to_allocate_is_out_of_memory(gpu):
    stream, scheduler = gpu.stream(), gpu._scheduler
    with pytest.raises(OutOfMemoryError):
        scheduler.call(scheduler.driver.allocate, stream._timeline.handle, 2**46)
    assert values(stream, full(stream, 1)) == {1}


def test_a_declared_signature_must_be_the_real_one(gpu):
    stream = gpu.stream()
    lying = Kernel(SOURCE, "fill", signature="const int*, int, int")
    with pytest.raises(InputError, match=r"source, which has \(int\*, int, int\)"):
        stream.launch(lying, 1, 1, full(stream, 1), 1, 8)


def test_ptx_runs_and_equal_code_is_loaded_once(gpu, ptx):
    stream = gpu.stream()
    x = stream.empty(8, np.int32)
    for value in (1, 2):
        stream.launch(Kernel.from_ptx(ptx, "fill", "int*, int, int"), 1, 8, x, value, 8)
    assert values(stream, x) == {2}
    assert len(gpu._state.functions) == 1


def test_ptx_errors_are_told_apart(gpu, ptx):
    stream = gpu.stream()
    for text, name, stage in (("not PTX", "fill", "load"), (ptx, "absent", "entry")):
        with pytest.raises(CompileError) as error:
            stream.launch(Kernel.from_ptx(text, name, ""), 1, 1)
        assert error.value.stage == stage
    with pytest.raises(InputError, match=r"PTX takes \(8, 4, 4\)"):
        stream.launch(Kernel.from_ptx(ptx, "fill", "int*, int, double"), 1, 1)
    assert values(stream, full(stream, 1)) == {1}
