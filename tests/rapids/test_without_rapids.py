"""What needs no GPU: refusals, and whose an allocation is. RMM and cuVS are stand-ins here."""

import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import ferrule
from ferrule.driver.cpu import CpuDriver
from ferrule.rapids import memory, resources
from ferrule.testing import Simulator


@pytest.fixture
def stream(monkeypatch):
    monkeypatch.setattr(CpuDriver, "stream_address", lambda _, handle: id(handle))
    with ferrule.Device("cpu") as device:
        yield device.stream(ferrule.Budget(1000))


@pytest.fixture
def rmm(monkeypatch):
    calls = []
    earlier = SimpleNamespace(
        allocate=lambda nbytes, _: calls.append(nbytes) or 256,
        deallocate=lambda address, nbytes, _: calls.append(-nbytes),
    )
    current = {0: earlier}
    module = SimpleNamespace(
        CallbackMemoryResource=lambda take, give: SimpleNamespace(allocate=take, deallocate=give),
        get_per_device_resource=current.__getitem__,
        set_per_device_resource=current.__setitem__,
    )
    monkeypatch.setitem(sys.modules, "rmm.mr", module)
    monkeypatch.setattr(memory, "_routers", {})
    return SimpleNamespace(current=current, earlier=earlier, calls=calls)


DEFAULT_STREAM = SimpleNamespace(__cuda_stream__=lambda: (0, 0))


@pytest.mark.parametrize("version", ["25.12.00", "26.08.01", "27.02.00a12", "unknown"])
def test_an_unsupported_cuvs_is_refused_before_the_device_is_touched(monkeypatch, version):
    monkeypatch.setitem(sys.modules, "cuvs", SimpleNamespace(__version__=version))
    with ferrule.Device(Simulator()) as device:
        (closed := device.stream()).close()
        with (
            pytest.raises(ferrule.UnavailableError, match=f"version {version}.*26.10"),
            ferrule.rapids.cuvs(closed),
        ):
            pass


def test_a_null_handle_is_refused(monkeypatch, stream):
    null = SimpleNamespace(Resources=lambda: SimpleNamespace(get_c_obj=lambda: 0))
    monkeypatch.setitem(sys.modules, "cuvs.common", null)
    with pytest.raises(ferrule.DeviceError, match="null handle"):
        resources._create(stream)
    with pytest.raises(ferrule.InputError, match="not None"), ferrule.rapids.cuvs(None):
        pass


def test_a_missing_library_and_a_result_without_a_table_are_named(monkeypatch, stream):
    monkeypatch.setitem(sys.modules, "cudf", None)
    with pytest.raises(ferrule.UnavailableError, match="pip install cudf-cu13"):
        ferrule.rapids.to_cudf(ferrule.top_k([[1.0, 2.0]], 1, device="cpu"))
    with pytest.raises(ferrule.InputError, match="has a table"):
        ferrule.rapids.to_cudf([1, 2])


def test_a_block_pays_for_its_own_thread_and_stream_only(rmm, stream):
    with memory.charged_to(stream) as tenant, ThreadPoolExecutor(1) as other:
        router = rmm.current[0]
        own, helped = router.allocate(100, stream), router.allocate(200, DEFAULT_STREAM)
        theirs = other.submit(router.allocate, 5000, DEFAULT_STREAM).result()
        assert sorted(stream.budget.usage().values()) == [(100, 100), (200, 200)]
        with pytest.raises(ferrule.BudgetError) as refusal:
            router.allocate(701, stream)
        assert tenant.failure is refusal.value
    assert rmm.current[0] is rmm.earlier
    router.deallocate(router.allocate(7, stream), 7, stream)  # As cuVS's copy of the resource may.
    for address, nbytes in ((own, 100), (helped, 200), (theirs, 5000)):
        router.deallocate(address, nbytes, DEFAULT_STREAM)
    stream.device.synchronize()
    assert (stream.budget.used, rmm.calls) == (0, [5000, 7, -7, -5000])


def test_the_earlier_resource_returns_when_the_last_block_ends_in_any_order(rmm, stream):
    first, second = memory.charged_to(stream), memory.charged_to(stream.sibling())
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert rmm.current[0] is not rmm.earlier
    second.__exit__(None, None, None)
    assert rmm.current[0] is rmm.earlier
