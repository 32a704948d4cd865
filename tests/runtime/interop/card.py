"""The other side of an exchange on a GPU, made with NVIDIA's bindings and not with ferrule."""

import contextlib
import ctypes
import time

import numpy as np

import ferrule

# Unlike a latch that a Python thread opens, this one ends even if a library blocks with the GIL.
SPIN = ferrule.Kernel(
    r"""
    __device__ unsigned long long nanoseconds() {
      unsigned long long now;
      asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
      return now;
    }
    extern "C" __global__ void spin(unsigned long long flag, unsigned long long limit) {
      const unsigned long long start = nanoseconds();
      while (!*(const volatile int*)flag && nanoseconds() - start < limit) __nanosleep(10000);
    }
    """,
    "spin",
)


@contextlib.contextmanager
def latched(stream, seconds=5.0):
    """Holds a GPU stream until the block ends, or `seconds` have passed."""
    flag = stream.device.pinned(1, "int32")
    with stream.external() as scope:
        address = scope.address(flag)
    passed = stream.launch(SPIN, 1, 1, address, int(seconds * 1e9))
    try:
        yield
        time.sleep(min(seconds, 0.05))  # Lets work that wrongly ignores the latch get ahead.
    finally:
        ctypes.c_int32.from_address(address).value = 1
        passed.wait()


# Loading a kernel can wait for the whole card, so a scenario first runs with a latch that is open.
REHEARSAL_THEN_LATCH = ((1, 0.0), (2, 5.0))


class Card:
    """Memory, streams and events in the primary context of card 0."""

    def __init__(self):
        from cuda.bindings import driver

        self.driver = driver
        self.cleanups = contextlib.ExitStack()
        self.call("cuCtxPushCurrent", self.call("cuDevicePrimaryCtxRetain", 0))
        self.cleanups.callback(self.call, "cuCtxPopCurrent")

    def call(self, name, *arguments):
        status, *results = getattr(self.driver, name)(*arguments)
        assert not status, f"{name}: {status!r}"
        return results[0] if results else None

    def close(self):
        self.call("cuCtxSynchronize")
        self.cleanups.close()

    def put(self, values):
        values = np.ascontiguousarray(values)
        address = self._made("cuMemFree", "cuMemAlloc", max(1, values.nbytes))
        if values.nbytes:
            self.call("cuMemcpyHtoD", address, values.ctypes.data, values.nbytes)
            self.call("cuStreamSynchronize", 0)
        return address

    def get(self, address, shape, dtype):
        values = np.empty(shape, dtype)
        self.call("cuCtxSynchronize")
        self.call("cuMemcpyDtoH", values.ctypes.data, address, values.nbytes)
        return values

    def copy(self, target, source, nbytes, stream):
        self.call("cuMemcpyDtoDAsync", target, source, nbytes, stream)

    def stream(self):
        return self._made("cuStreamDestroy", "cuStreamCreate", 1)

    def event(self, stream):
        event = self._made("cuEventDestroy", "cuEventCreate", 2)
        self.call("cuEventRecord", event, stream)
        return event

    def _made(self, destroy, create, *arguments):
        handle = self.call(create, *arguments)
        self.cleanups.callback(self.call, destroy, handle)
        return int(handle)


def address_of(stream, array):
    with stream.external() as scope:
        return scope.address(array)
