"""PyTorch, CuPy, JAX and cuBLAS themselves, as producers and consumers on a GPU."""

import ctypes
import weakref

import numpy as np
import pytest

import ferrule
from tests.runtime.interop.card import REHEARSAL_THEN_LATCH, address_of, latched
from tests.runtime.interop.producers import Counted, Interface

N = 1 << 16


class Torch:
    def __init__(self):
        self.module = pytest.importorskip("torch")
        if self.module.version.cuda is None:
            pytest.skip("this PyTorch was built without CUDA")
        self.stream = self.module.cuda.Stream()
        self.handle = self.stream.cuda_stream

    def on_stream(self):
        return self.module.cuda.stream(self.stream)

    def put(self, values):
        tensor = self.module.as_tensor(values).cuda()
        self.module.cuda.synchronize()
        return tensor

    def get(self, tensor):
        self.module.cuda.synchronize()
        return tensor.cpu().numpy()

    def pointer(self, tensor):
        return tensor.data_ptr()


class CuPy:
    def __init__(self):
        self.module = pytest.importorskip("cupy")
        self.stream = self.module.cuda.Stream(non_blocking=True)
        self.handle = self.stream.ptr

    def on_stream(self):
        return self.stream

    def put(self, values):
        array = self.module.asarray(values)
        self.module.cuda.Device().synchronize()
        return array

    def get(self, array):
        self.module.cuda.Device().synchronize()
        return array.get()

    def pointer(self, array):
        return array.data.ptr


@pytest.fixture(params=[Torch, CuPy])
def library(request, gpu):
    other_side = request.param()
    yield other_side
    gpu.close()  # While the library's stream is still there.


@pytest.fixture
def jax(gpu):
    module = pytest.importorskip("jax")
    assert module.default_backend() == "gpu"
    return module


def test_we_read_in_place_while_the_producer_is_still_writing(gpu, library):
    stream, other, theirs = gpu.stream(), gpu.stream(), gpu.wrap_stream(library.handle)
    tensor, seen = library.put(np.zeros(N, "f4")), other.empty(N, "f4")
    for value, seconds in REHEARSAL_THEN_LATCH:
        with latched(theirs, seconds), library.on_stream():
            tensor += 1
            producer = Counted(tensor)
            lease = stream.borrow(producer)
            read = other.copy(seen, lease)
            assert address_of(stream, lease) == library.pointer(tensor)
            lease.close()
            assert not seconds or (not read.done and producer.released == 0)
        assert (other.download(seen) == value).all()
        gpu.synchronize()
        assert producer.released == 1


def test_the_tensor_itself_is_waited_for_and_let_go(gpu, library):
    """Unwrapped, a PyTorch tensor comes through DLPack's C table, which orders nothing."""
    stream, theirs = gpu.stream(), gpu.wrap_stream(library.handle)
    tensor, seen = library.put(np.zeros(N, "f4")), stream.empty(N, "f4")
    for value, seconds in REHEARSAL_THEN_LATCH:
        with latched(theirs, seconds), library.on_stream():
            tensor += 1
            with stream.borrow(tensor) as lease:
                read = stream.copy(seen, lease)
            assert not seconds or not read.done
        assert (stream.download(seen) == value).all()
    gpu.synchronize()
    alive = weakref.ref(tensor)
    del tensor
    assert alive() is None


def test_a_producer_overwrites_after_the_closing_event(gpu, library):
    stream, theirs = gpu.stream(), gpu.wrap_stream(library.handle)
    tensor, seen = library.put(np.ones(N, "f4")), stream.empty(N, "f4")
    for value, seconds in REHEARSAL_THEN_LATCH:
        with latched(stream, seconds), library.on_stream():
            lease = stream.borrow(tensor)
            stream.copy(seen, lease)
            theirs.wait(lease.close())
            tensor += 1
        assert (stream.download(seen) == value).all()
        assert (library.get(tensor) == value + 1).all()


def test_a_dropped_producer_is_not_reused_under_our_work(gpu, library):
    stream = gpu.stream()
    ones, seen = library.put(np.ones(N, "f4")), stream.empty(N, "f4")
    for value, seconds in REHEARSAL_THEN_LATCH:
        with library.on_stream():
            producer = Counted(ones * value)
            with latched(stream, seconds):
                stream.copy(seen, stream.borrow(producer))
                stream.record()
                fresh = [ones * 0 for _ in range(3)]
        assert (stream.download(seen) == value).all()
        assert not library.get(fresh[0]).any()
        gpu.synchronize()
        assert producer.released == 1


def test_a_consumer_reads_in_place_while_we_are_still_writing(gpu, library):
    stream = gpu.stream()
    for value, seconds in REHEARSAL_THEN_LATCH:
        array, source = stream.zeros(N, "f4"), stream.upload(np.full(N, value, "f4"))
        address = address_of(stream, array)
        with latched(stream, seconds), library.on_stream():
            written = stream.copy(array, source)
            tensor = library.module.from_dlpack(array)
            doubled = tensor * 2
            assert library.pointer(tensor) == address
            assert not seconds or not written.done
            del array, tensor
            stream.zeros(N, "f4")
        assert (library.get(doubled) == 2 * value).all()
        del source, doubled
        gpu.synchronize()
        assert gpu.pool.used == 0


def test_a_consumer_of_the_cuda_array_interface_reads_in_place(gpu, library):
    stream = gpu.stream()
    array = stream.zeros(N, "f4")
    for value, seconds in REHEARSAL_THEN_LATCH:
        source = stream.upload(np.full(N, value, "f4"))
        with latched(stream, seconds / 20):  # A consumer of this protocol may block.
            stream.copy(array, source)
            interface = Interface(array.__cuda_array_interface__, array)
            if isinstance(library, Torch):
                tensor = library.module.as_tensor(interface, device="cuda")
            else:
                tensor = library.module.asarray(interface)
            doubled = tensor * 2
        assert library.pointer(tensor) == address_of(stream, array)
        assert (library.get(doubled) == 2 * value).all()


def test_cupys_stream_is_ordered_both_ways_by_the_cuda_array_interface(gpu):
    cupy, stream = CuPy(), gpu.stream()
    array, seen = cupy.put(np.zeros(N, "f4")), stream.empty(N, "f4")
    with gpu.wrap_stream(cupy.handle) as theirs, cupy.on_stream():
        for expected, (held, seconds) in enumerate([(stream, 0), (theirs, 5), (stream, 5)]):
            with latched(held, seconds):
                array += 1
                with stream.borrow(Interface(array.__cuda_array_interface__, array)) as lease:
                    stream.copy(seen, lease)
                array += 1
            assert (stream.download(seen) == 2 * expected + 1).all()
        gpu.synchronize()


def test_jax_consumes_and_produces_in_place_behind_a_latch(gpu, jax):
    stream, other, double = gpu.stream(), gpu.stream(), jax.jit(lambda x: 2 * x)
    seen = other.empty(N, "f4")
    for value, seconds in REHEARSAL_THEN_LATCH:
        array, source = stream.zeros(N, "f4"), stream.upload(np.full(N, value, "f4"))
        # JAX does not show its stream, so it is held through its input. It may block meanwhile.
        with latched(stream, seconds / 5):
            stream.copy(array, source)
            theirs = jax.dlpack.from_dlpack(array)
            doubled = double(theirs)
            producer = Counted(doubled)
            lease = other.borrow(producer)
            other.copy(seen, lease)
        assert (other.download(seen) == 2 * value).all()
        assert theirs.unsafe_buffer_pointer() == address_of(stream, array)
        assert address_of(other, lease) == doubled.unsafe_buffer_pointer()
        assert producer.released == 0
        lease.close()
        gpu.synchronize()
        assert producer.released == 1


def test_jax_cannot_reuse_a_dropped_array_under_our_work(gpu, jax):
    stream, scale = gpu.stream(), jax.jit(lambda x, factor: x * factor)
    ones, seen = jax.numpy.ones(N, "float32"), stream.empty(N, "f4")
    for value, seconds in REHEARSAL_THEN_LATCH:
        producer = Counted(scale(ones, value).block_until_ready())
        with latched(stream, seconds / 5):
            with stream.borrow(producer) as lease:
                stream.copy(seen, lease)
            fresh = [scale(ones, 0) for _ in range(3)]
        assert (stream.download(seen) == value).all()
        assert not np.asarray(fresh[0]).any()
        gpu.synchronize()
        assert producer.released == 1


def test_strided_tensors_are_kept_packed_and_searched(gpu, library):
    stream, values = gpu.stream(), np.random.default_rng(0).normal(size=(40, 300)).astype("f4")
    tensor, rows = library.put(values).T[::2], values.T[::2]
    assert stream.borrow(tensor).strides == rows.strides
    np.testing.assert_array_equal(stream.download(ferrule.pack(tensor, stream=stream)), rows)
    distances = np.square(rows[:5, None].astype("f8") - rows).sum(axis=2)
    found = ferrule.knn(tensor, tensor[:5], k=3, device=gpu)
    np.testing.assert_array_equal(found.indices, distances.argsort(axis=1)[:, :3])


def test_pytorchs_own_kinds_of_tensor(gpu):
    torch, stream = Torch().module, gpu.stream()
    brain = torch.arange(6, device="cuda", dtype=torch.bfloat16)
    assert torch.equal(torch.from_dlpack(stream.upload(stream.borrow(brain))), brain)
    weights = torch.ones((2, 2), device="cuda", requires_grad=True)
    with pytest.raises(ferrule.InputError, match="detach"):
        stream.borrow(weights)
    for source in (weights, weights.cpu().bfloat16(), torch.ones((2, 2)).pin_memory()):
        assert stream.download(ferrule.pack(source, stream=stream, dtype="f4")).sum() == 4
    with pytest.raises(ferrule.InputError, match="found host memory"):
        stream.borrow(torch.ones(2))


def test_cublas_works_on_leased_memory_through_bind_and_external(gpu, library):
    from cuda.pathfinder import load_nvidia_dynamic_lib

    cublas, destroyed = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path), []
    pointer, one, zero = ctypes.c_void_p, ctypes.c_float(1), ctypes.c_float(0)

    def create(stream):
        handle = pointer()
        assert cublas.cublasCreate_v2(ctypes.byref(handle)) == 0
        assert cublas.cublasSetStream_v2(handle, pointer(stream.__cuda_stream__()[1])) == 0
        return handle

    stream, other, theirs = gpu.stream(), gpu.stream(), gpu.wrap_stream(library.handle)
    blas = stream.bind(create, close=lambda h: destroyed.append(cublas.cublasDestroy_v2(h)))
    values = np.random.default_rng(0).integers(-4, 5, (64, 64)).astype("f4")
    tensor = library.put(values)
    square, seen = stream.empty((64, 64), "f4"), other.empty((64, 64), "f4")
    for value, seconds in REHEARSAL_THEN_LATCH:
        with latched(theirs, seconds), library.on_stream():
            tensor += 1
            lease = stream.borrow(tensor)
            with stream.external(reads=lease, writes=square) as scope, blas.use(scope) as handle:
                a, c = pointer(scope.address(lease)), pointer(scope.address(square))
                alpha, beta = ctypes.byref(one), ctypes.byref(zero)
                status = cublas.cublasSgemm_v2(
                    handle, 0, 0, 64, 64, 64, alpha, a, 64, a, 64, beta, c, 64
                )
            read = other.copy(seen, square)
            assert status == 0
            assert not seconds or not read.done
        np.testing.assert_array_equal(other.download(seen), (values + value) @ (values + value))
    assert destroyed == []
    stream.close()
    assert destroyed == [0]


def test_cupy_allocations_inside_a_scope_hit_the_budget(gpu):
    cupy, budget = pytest.importorskip("cupy"), ferrule.Budget("8MiB")
    stream, helper = gpu.stream(budget), cupy.cuda.Stream(non_blocking=True)
    with stream.allocator(helpers=[helper]) as hook, hook.cupy():
        kept = cupy.ones(2**20, "float32")
        with helper:
            extra = cupy.full(2**19, 2, "float32")
            assert float(extra.sum()) == 2**20
        gpu.synchronize()
        assert budget.used == 6 * 2**20
        with pytest.raises(ferrule.BudgetError):
            cupy.empty(2**20, "float32")
        del extra
        for _ in range(20):  # Each fits only because the one before it was given back.
            assert float((kept[: 2**19] * 2).max()) == 2
    outside = cupy.ones(2**22, "float32")
    gpu.synchronize()
    assert (budget.used, float(kept.sum()), float(outside.sum())) == (4 * 2**20, 2**20, 2**22)
    del kept
    gpu.synchronize()
    assert budget.used == 0
