"""Another library's allocations under a stream's budget."""

import numpy as np
import pytest

import ferrule
from ferrule.testing import Latch
from tests.runtime.helpers import blocked_by
from tests.runtime.interop.card import latched


@pytest.fixture
def budget():
    return ferrule.Budget(1000)


def test_allocations_on_the_owner_and_its_helpers_hit_the_budget(device, budget):
    owner, helper = device.stream(budget), device.stream()
    with owner.allocator(helpers=[helper]) as hook:
        first, second = hook.malloc(600), hook.malloc(400, helper)
        assert (budget.used, budget.usage()) == (1000, {owner: (600, 600), helper: (400, 400)})
        with pytest.raises(ferrule.BudgetError):
            hook.malloc(1, helper)
        hook.free(first)
        hook.free(hook.malloc(600))
        hook.free(second)
        hook.free(hook.malloc(0))
    device.synchronize()
    assert (budget.used, budget.peak, device.pool.used) == (0, 1000, 0)


def test_a_free_waits_for_the_helpers_work_without_blocking(cpu, budget):
    owner, helper = cpu.stream(budget), cpu.stream()
    with owner.allocator([helper]) as hook, Latch(helper) as latch:
        hook.free(hook.malloc(600))
        assert budget.used == 600
        latch.release()
        owner.synchronize()
        helper.synchronize()
        assert budget.used == 0  # Without a barrier across the device.


def test_allocations_stay_charged_until_freed(device, budget):
    owner = device.stream(budget)
    with owner.allocator() as hook:
        address = hook.malloc(600)
    with pytest.raises(ferrule.ClosedError, match="scope has ended"):
        hook.malloc(1)
    owner.close()
    device.synchronize()
    assert budget.used == 600
    hook.free(address)
    device.synchronize()
    assert budget.used == 0
    with pytest.raises(ferrule.InputError, match="has not lent"):
        hook.free(address)


def test_an_allocation_outlives_the_device(device, budget):
    with device.stream(budget).allocator() as hook:
        address = hook.malloc(600)
    device.close()
    assert budget.used == 600
    hook.free(address)
    assert budget.used == 0


def test_a_stream_that_is_not_attached_is_refused(device):
    with device.stream().allocator() as hook:
        with pytest.raises(ferrule.OwnershipError, match="helpers="):
            hook.malloc(8, device.stream())
        with pytest.raises(ferrule.InputError, match="negative"):
            hook.malloc(-8)


def test_closing_the_owner_detaches_the_helpers(device):
    owner, helper = device.stream(), device.stream()
    with owner.allocator([helper]) as hook:
        owner.close()
        with pytest.raises(ferrule.ClosedError, match="scope has ended"):
            hook.malloc(8, helper)
    assert not helper.download(helper.zeros(1, "u1"))


def test_a_partial_attach_is_undone(device, cpu, request):
    owner = device.stream()
    good = request.getfixturevalue("card").stream() if device.kind == "cuda" else device.stream()
    streams = len(device._scheduler.timelines)
    with pytest.raises(ferrule.OwnershipError), owner.allocator([good, cpu.stream()]):
        pass
    assert (len(device._scheduler.timelines), owner._state.cleanups) == (streams, [])


def test_a_block_is_not_reused_under_a_foreign_helpers_work(gpu, card):
    owner, theirs, values = gpu.stream(), card.stream(), np.arange(4, dtype="f4")
    source, seen = card.put(values), card.put(0 * values)
    with owner.allocator([theirs]) as hook, gpu.wrap_stream(theirs) as wrapped:
        address = hook.malloc(16, theirs)
        card.copy(address, source, 16, theirs)
        wrapped.synchronize()
        with latched(wrapped):
            card.copy(seen, address, 16, theirs)
            hook.free(address)
            fresh = [owner.zeros(4, "f4") for _ in range(4)]
    assert card.get(seen, 4, "f4").tolist() == [0, 1, 2, 3]
    assert not owner.download(fresh[0]).any()


def test_on_the_cpu_a_block_is_lent_only_after_its_last_owners_work(cpu):
    stream = cpu.stream()
    with stream.allocator() as hook, Latch(stream) as latch:
        stream.zeros(600, "uint8").close()
        hook.free(blocked_by(latch, lambda: hook.malloc(600)))


def test_a_helper_has_one_entry_in_the_owners_budget_and_none_in_its_own(device, budget):
    owner, its_own = device.stream(budget), ferrule.Budget(10)
    sibling, stranger = owner.sibling(), device.stream(its_own)
    held = sibling.empty(50, "u1")
    for _ in range(2):
        with owner.allocator([sibling, stranger]) as hook:
            hook.malloc(100, sibling), hook.malloc(200, stranger)
    assert budget.usage() == {owner: (0, 0), sibling: (250, 250), stranger: (400, 400)}
    assert (its_own.peak, len(held)) == (0, 50)


def test_a_block_that_was_last_used_elsewhere_waits_for_the_whole_device(cpu, budget):
    owner, elsewhere = cpu.stream(budget), cpu.stream()
    with owner.allocator() as hook, Latch(elsewhere) as latch:
        hook.free(hook.malloc(600), elsewhere)
        hook.free(blocked_by(latch, lambda: hook.malloc(600)), owner)
