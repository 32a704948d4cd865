"""The CUDA driver: the protocol over NVIDIA's bindings, in a card's primary context."""

import ctypes
import os
import struct
from itertools import accumulate
from typing import Any, Literal

from cuda.bindings import driver as cu

from ferrule.driver import host
from ferrule.driver.library import load_library
from ferrule.driver.protocol import (
    KEEP_EVERYTHING,
    Function,
    Geometry,
    Handle,
    Limits,
    Program,
    kernel_error,
)
from ferrule.driver.unpooled import PlainPool
from ferrule.errors import DeviceError, OutOfMemoryError, OwnershipError, UnavailableError

_Status = cu.CUresult
_PORTABLE_AND_MAPPED = 0x1 | 0x2
_NON_BLOCKING = 0x1
_DISABLE_TIMING = 0x2
_WAIT_UNTIL_EQUAL = 0x1
_DEFAULT_STREAMS = (0, 1, 2)

# Streams, events and contexts are held as plain pointers.
_Pointer = ctypes.c_void_p
_NO_CONTEXT = _Pointer()

# CUlaunchConfig: grid, block, shared memory, stream, and an empty list of attributes.
_LAUNCH_CONFIG = struct.Struct("7IP16x")

# Retained for the life of the process: other libraries share them, and making one takes long.
_contexts: dict[int, Handle] = {}


def describe(status: Any) -> str:
    name, text = ctypes.c_char_p(), ctypes.c_char_p()
    library = load_library()
    library.cuGetErrorName(int(status), ctypes.byref(name))
    library.cuGetErrorString(int(status), ctypes.byref(text))
    if name.value is None or text.value is None:
        return f"error {int(status)}"
    return f"{name.value.decode()} ({text.value.decode()})"


def call(name: str, *arguments: Any) -> Any:
    """Make a driver call. Returns its one result, a list of several, or None."""
    plain = [(a.value or 0) if isinstance(a, _Pointer) else a for a in arguments]
    status, *results = getattr(cu, name)(*plain)
    if status:
        raise _failure(name, status)
    return results[0] if len(results) == 1 else results or None


def _failure(name: str, status: Any) -> DeviceError:
    return DeviceError(f"{name} failed with {describe(status)}")


def _allocated(name: str, status: Any, address: Any) -> int:
    if status == _Status.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfMemoryError(f"{name} failed with {describe(status)}")
    if status:
        raise _failure(name, status)
    return int(address)


class _Kernel:
    """A function, with the buffers for its configuration and parameters that launches reuse."""

    def __init__(self, module: Handle, function: Handle, sizes: list[int]) -> None:
        self.module, self.function = module, _Pointer(int(function))
        *offsets, total = accumulate(sizes, initial=0)
        values = (ctypes.c_char * (total + 1))()
        self.parameters = memoryview(values).cast("B")[:total]
        self.table = (ctypes.c_void_p * (len(sizes) + 1))(
            *(ctypes.addressof(values) + offset for offset in offsets)
        )
        self.config = (ctypes.c_uint64 * (_LAUNCH_CONFIG.size // 8))()
        # The stream and geometry last packed into `config`.
        self.stream: Handle = None
        self.geometry: Geometry | None = None


class _CudaPool:
    """CUDA's own stream-ordered pool."""

    def __init__(self, ordinal: int) -> None:
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = ordinal
        self._handle = call("cuMemPoolCreate", properties)
        self.set_release_threshold(KEEP_EVERYTHING)

    @property
    def reserved(self) -> int:
        return self._attribute("RESERVED_MEM_CURRENT")

    @property
    def idle(self) -> int:
        return max(0, self.reserved - self._attribute("USED_MEM_CURRENT"))

    def allocate(self, stream: Handle, nbytes: int) -> int:
        result = cu.cuMemAllocFromPoolAsync(nbytes, self._handle, stream.value)
        return _allocated("cuMemAllocFromPoolAsync", *result)

    def free(self, stream: Handle | None, address: int) -> None:
        if stream is None:
            call("cuMemFree", address)
        else:
            call("cuMemFreeAsync", address, stream)

    def set_release_threshold(self, nbytes: int) -> None:
        attribute = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        call("cuMemPoolSetAttribute", self._handle, attribute, cu.cuuint64_t(nbytes))

    def trim(self, keep: int) -> None:
        call("cuMemPoolTrimTo", self._handle, keep)

    def close(self) -> None:
        call("cuMemPoolDestroy", self._handle)

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUmemPool_attribute, f"CU_MEMPOOL_ATTR_{name}")
        return int(call("cuMemPoolGetAttribute", self._handle, attribute))


class CudaDriver:
    kind: Literal["cuda", "cpu"] = "cuda"

    def __init__(self, ordinal: int) -> None:
        """Open a card. `cuInit` has succeeded and the card exists."""
        self.ordinal = ordinal
        # The calls of every launch. Three go through ctypes, which takes ready-made handles as
        # they are, where the bindings convert every argument and result.
        library = load_library()
        self._get_context, self._set_context = cu.cuCtxGetCurrent, library.cuCtxSetCurrent
        self._launch, self._record = library.cuLaunchKernelEx, library.cuEventRecord
        self._device = call("cuDeviceGet", ordinal)
        self.name = call("cuDeviceGetName", 256, self._device).split(b"\0")[0].decode().strip()
        read = self._attribute
        self.limits = Limits(
            (read("COMPUTE_CAPABILITY_MAJOR"), read("COMPUTE_CAPABILITY_MINOR")),
            read("MULTIPROCESSOR_COUNT"),
            read("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            int(call("cuDeviceTotalMem", self._device)),
            read("MAX_THREADS_PER_BLOCK"),
            (read("MAX_BLOCK_DIM_X"), read("MAX_BLOCK_DIM_Y"), read("MAX_BLOCK_DIM_Z")),
            (read("MAX_GRID_DIM_X"), read("MAX_GRID_DIM_Y"), read("MAX_GRID_DIM_Z")),
            max(1, read("SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO")),
        )
        if self.limits.compute_capability < (7, 5):
            raise UnavailableError(
                "{} has compute capability {}.{}, and 7.5 or later is needed. Use another card, "
                "or device='cpu'.".format(self.name, *self.limits.compute_capability)
            )
        self._shares_host_memory = bool(read("INTEGRATED"))
        if ordinal not in _contexts:
            _contexts[ordinal] = call("cuDevicePrimaryCtxRetain", self._device)
        self._context_address = int(_contexts[ordinal])
        self._context = _Pointer(self._context_address)
        # Fractional virtual GPUs, and cards in Windows' TCC mode, have no pools.
        pooled = read("MEMORY_POOLS_SUPPORTED") and os.environ.get("FERRULE_POOL") != "plain"
        previous = self.select()
        try:
            self._pool = _CudaPool(ordinal) if pooled else PlainPool(self)
        finally:
            self.restore(previous)

    def select(self) -> Handle:
        status, current = self._get_context()
        if status:
            raise _failure("cuCtxGetCurrent", status)
        address = int(current)
        if address == self._context_address:
            return None
        if status := self._set_context(self._context):
            raise _failure("cuCtxSetCurrent", status)
        return _Pointer(address) if address else _NO_CONTEXT

    def restore(self, previous: Handle) -> None:
        # Setting the null context pops ours, which leaves the thread with none, as it was.
        if previous is not None and (status := self._set_context(previous)):
            raise _failure("cuCtxSetCurrent", status)

    def synchronize_context(self) -> None:
        previous = self.select()
        try:
            call("cuCtxSynchronize")
        finally:
            self.restore(previous)

    def close(self) -> None:
        self._pool.close()

    def create_stream(self) -> Handle:
        return _Pointer(int(call("cuStreamCreate", _NON_BLOCKING)))

    def import_stream(self, address: int) -> Handle:
        stream = _Pointer(address)
        if address not in _DEFAULT_STREAMS:
            context = int(call("cuStreamGetCtx", stream))
            if context != self._context_address:
                raise OwnershipError(
                    f"Stream {address:#x} belongs to another card or context than cuda:"
                    f"{self.ordinal} ({self.name}). Open the device that it was made on."
                )
        return stream

    def stream_address(self, stream: Handle) -> int:
        return stream.value or 0

    def import_event(self, address: int) -> Handle:
        return _Pointer(address)

    def event_address(self, event: Handle) -> int:
        return event.value or 0

    def locate(self, address: int) -> tuple[Literal["host", "device", "managed"], int]:
        names = cu.CUpointer_attribute
        status, kind = cu.cuPointerGetAttribute(names.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address)
        if status == _Status.CUDA_ERROR_INVALID_VALUE:  # CUDA knows nothing of pageable memory.
            return "host", 0
        if status:
            raise _failure("cuPointerGetAttribute", status)
        if call("cuPointerGetAttribute", names.CU_POINTER_ATTRIBUTE_IS_MANAGED, address):
            return "managed", 0
        if int(kind) == int(cu.CUmemorytype.CU_MEMORYTYPE_HOST):
            return "host", 0
        ordinal = call("cuPointerGetAttribute", names.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
        return "device", int(ordinal)

    def synchronize_stream(self, stream: Handle) -> None:
        call("cuStreamSynchronize", stream)

    def destroy_stream(self, stream: Handle) -> None:
        call("cuStreamDestroy", stream)

    def create_event(self, timed: bool) -> Handle:
        return _Pointer(int(call("cuEventCreate", 0 if timed else _DISABLE_TIMING)))

    def record_event(self, stream: Handle, event: Handle) -> None:
        if status := self._record(event, stream):
            raise _failure("cuEventRecord", status)

    def wait_event(self, stream: Handle, event: Handle) -> None:
        call("cuStreamWaitEvent", stream, event, 0)

    def wait_flag(self, stream: Handle, address: int) -> None:
        call("cuStreamWaitValue32", stream, address, 1, _WAIT_UNTIL_EQUAL)

    def query_event(self, event: Handle) -> bool:
        status = cu.cuEventQuery(event.value)[0]
        if status and status != _Status.CUDA_ERROR_NOT_READY:
            raise _failure("cuEventQuery", status)
        return not status

    def synchronize_event(self, event: Handle) -> None:
        if status := cu.cuEventSynchronize(event.value)[0]:
            raise _failure("cuEventSynchronize", status)

    def elapsed_ms(self, start: Handle, end: Handle) -> float:
        return float(call("cuEventElapsedTime", start, end))

    def destroy_event(self, event: Handle) -> None:
        call("cuEventDestroy", event)

    def allocate(self, stream: Handle, nbytes: int) -> int:
        return self._pool.allocate(stream, nbytes)

    def free(self, stream: Handle | None, address: int) -> None:
        self._pool.free(stream, address)

    def allocate_plain(self, nbytes: int) -> int:
        return _allocated("cuMemAlloc", *cu.cuMemAlloc(nbytes))

    def free_plain(self, address: int) -> None:
        call("cuMemFree", address)

    def allocate_pinned(self, nbytes: int) -> int:
        return _allocated("cuMemHostAlloc", *cu.cuMemHostAlloc(nbytes, _PORTABLE_AND_MAPPED))

    def free_pinned(self, address: int) -> None:
        call("cuMemFreeHost", address)

    def available_memory(self) -> int:
        free = int(call("cuMemGetInfo")[0])
        if self._shares_host_memory:  # CUDA counts the file cache as used, but the system drops it.
            free = min(host.available_memory(), self.limits.total_memory)
        return free + self._pool.idle

    def pool_reserved(self) -> int:
        return self._pool.reserved

    def set_release_threshold(self, nbytes: int) -> None:
        self._pool.set_release_threshold(nbytes)

    def trim_pool(self, keep: int) -> None:
        self._pool.trim(keep)

    def copy(self, stream: Handle, target: int, source: int, nbytes: int) -> None:
        if status := cu.cuMemcpyAsync(target, source, nbytes, stream.value)[0]:
            raise _failure("cuMemcpyAsync", status)

    def zero(self, stream: Handle, target: int, nbytes: int) -> None:
        call("cuMemsetD8Async", target, 0, nbytes, stream)

    def load(self, program: Program) -> Function:
        status, module = cu.cuModuleLoadData(program.image + b"\0")
        if status:
            raise kernel_error(
                "load",
                f"{self.name} could not load the code of kernel {program.entry!r}: "
                f"{describe(status)}. Check that it is valid for this card and this driver.",
            )
        try:
            return self._find_function(module, program)
        except BaseException:
            cu.cuModuleUnload(module)
            raise

    def unload(self, function: _Kernel) -> None:
        call("cuModuleUnload", function.module)

    def launch(self, stream: Handle, function: _Kernel, geometry: Geometry, arguments: Any) -> None:
        function.parameters[:] = arguments
        if geometry is not function.geometry or stream is not function.stream:
            function.geometry = None  # If interrupted here, the next launch packs again.
            _LAUNCH_CONFIG.pack_into(function.config, 0, *geometry, stream.value or 0)
            function.stream, function.geometry = stream, geometry
        if status := self._launch(function.config, function.function, function.table, None):
            raise _failure("cuLaunchKernelEx", status)

    def _find_function(self, module: Handle, program: Program) -> Function:
        status, function = cu.cuModuleGetFunction(module, program.entry.encode())
        if status == _Status.CUDA_ERROR_NOT_FOUND:
            raise kernel_error(
                "entry", f"The module has no entry point {program.entry!r}. Check the name."
            )
        if status:
            raise _failure("cuModuleGetFunction", status)
        names = cu.CUfunction_attribute
        threads = call(
            "cuFuncGetAttribute", names.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function
        )
        static = call("cuFuncGetAttribute", names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
        # This only lifts a ceiling; occupancy follows what each launch asks for.
        dynamic = self.limits.shared_memory - static
        ceiling = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call("cuFuncSetAttribute", function, ceiling, dynamic)
        return Function(_Kernel(module, function, list(program.parameter_sizes)), threads, dynamic)

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", attribute, self._device))
