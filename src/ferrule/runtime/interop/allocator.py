"""Another library's allocations, drawn from our pool and charged to a stream's budget."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

from ferrule.errors import ClosedError, FerruleError, InputError, OwnershipError
from ferrule.runtime.allocation import Allocation
from ferrule.runtime.budget import Account, Budget
from ferrule.runtime.event import Timeline, wait_all
from ferrule.runtime.failures import close_on_exit
from ferrule.runtime.lifecycle import foreign_address
from ferrule.runtime.retirement import Resource
from ferrule.runtime.stream import Stream, state_of


class _Loan(Resource):
    """A block that the library holds. A finalizer may free it, so `release` does the work later."""

    outlives_device = True

    def __init__(self, allocation: Allocation) -> None:
        self.scheduler = allocation.memory.scheduler
        self.users: list[Timeline] = []  # The streams that were attached when it was freed.
        self._allocation: Allocation | None = allocation
        # Until it is known to be freed inside the scope, any stream may be using it.
        allocation.memory.exported = allocation.memory.outlives_device = True

    def release(self) -> None:
        allocation, self._allocation = self._allocation, None
        if allocation is None or not self.users or self.scheduler.refusal:
            return
        with suppress(ClosedError):  # If a stream has closed, the block goes to quarantine.
            for timeline in self.users:
                self.scheduler.submit(timeline, [allocation], (), (), None)
            allocation.memory.exported = allocation.memory.outlives_device = False


class Allocator:
    """What `stream.allocator()` yields: `malloc` and `free` for a library's allocator hook."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._attached: list[Stream] = [stream]
        self._accounts = {stream: state_of(stream).account}
        self._wrappers = ExitStack()
        self._loans: dict[int, _Loan] = {}

    def malloc(self, nbytes: int, stream: object = None) -> int:
        """The address of `nbytes`, usable in the order of `stream`: the owner, or a helper."""
        owner = state_of(self._stream)
        user = self._find(stream)
        scheduler, timeline = owner.scheduler, state_of(user).timeline
        if (nbytes := operator.index(nbytes)) < 0:
            raise InputError(f"malloc was asked for {nbytes} bytes; a size cannot be negative.")
        if not nbytes:
            return 0
        scheduler.retirement.collect(poll=False)
        allocation = owner.heap.allocate(timeline, nbytes, self._accounts[user])
        loan = self._loans[allocation.memory.address] = _Loan(allocation)
        with scheduler.lock:
            scheduler.retirement.live.add(loan)
            earlier = allocation.history.before_write()
        if scheduler.driver.kind == "cpu":  # Host code does not wait its turn in the stream.
            wait_all(earlier)
        return allocation.memory.address

    def free(self, address: int, stream: object = None) -> None:
        """Give back a block, after the scope too. Never blocks, so a finalizer may call it.

        If `stream`, where it was last used, is not attached, its reuse waits for the whole device.
        """
        if not address:
            return
        loan = self._loans.pop(address, None)
        if loan is None:
            raise InputError(f"free was given {address:#x}, which this allocator has not lent.")
        with suppress(FerruleError):
            self._find(stream)
            loan.users = [state_of(attached).timeline for attached in self._attached]
        loan.scheduler.retirement.drop(loan)

    @contextmanager
    def cupy(self) -> Iterator[None]:
        """Make this CuPy's allocator, and the owner its current stream, in this thread."""
        from cupy import cuda  # type: ignore[import-not-found,unused-ignore]

        owner = self._find(None)
        address = owner.__cuda_stream__()[1]
        hook = cuda.PythonFunctionAllocator(
            lambda nbytes, _: self.malloc(nbytes, cuda.get_current_stream().ptr),
            lambda address, _: self.free(address),
        )
        wrap = getattr(cuda.Stream, "from_external", None)  # From CuPy 14.
        with (
            cuda.Device(state_of(owner).scheduler.driver.ordinal),
            wrap(owner) if wrap else cuda.ExternalStream(address),
            cuda.using_allocator(hook.malloc),
        ):
            yield

    def __repr__(self) -> str:
        state = f"{len(self._attached) - 1} helpers" if self._attached else "closed"
        return f"<Allocator of {self._stream!r}, {len(self._loans)} blocks lent, {state}>"

    @contextmanager
    def _scope(self, helpers: Iterable[object]) -> Iterator[Allocator]:
        state = state_of(self._stream)
        scheduler, cleanups = state.scheduler, state.cleanups
        with scheduler.lock:
            scheduler.check(state.timeline)
            cleanups.append(self._detach)  # In case the stream is closed inside the scope.
        leaving = None
        try:
            for helper in helpers:
                self._attach(helper)
            yield self
        except BaseException as error:
            leaving = error
            raise
        finally:
            with suppress(ValueError):
                cleanups.remove(self._detach)
            close_on_exit(self._detach, leaving)

    def _attach(self, helper: Any) -> None:
        owner = self._stream
        if not isinstance(helper, Stream):
            helper = self._wrappers.enter_context(owner.device.wrap_stream(helper))
        elif helper.device is not owner.device:
            raise OwnershipError(
                f"The allocator of {owner!r} was given the helper {helper!r}. "
                "Use streams of one Device."
            )
        state_of(owner).scheduler.check(state_of(helper).timeline)
        self._accounts[helper] = None if owner.budget is None else _account(helper, owner.budget)
        self._attached.append(helper)

    def _detach(self) -> None:
        self._attached = []
        # Frees from inside the scope are put in order while their streams are still there.
        state_of(self._stream).scheduler.retirement.collect(poll=False)
        self._wrappers.close()

    def _find(self, stream: object) -> Stream:
        attached = self._attached
        if not attached:
            raise ClosedError("This allocator's scope has ended. Enter stream.allocator() again.")
        if stream is None:
            return attached[0]
        if isinstance(stream, Stream):
            matches = [known for known in attached if known is stream]
        else:
            # The legacy default stream goes by both 0 and 1.
            address = foreign_address(stream) or 1
            matches = [known for known in attached if (known.__cuda_stream__()[1] or 1) == address]
        if not matches:
            raise OwnershipError(
                f"The allocator of {self._stream!r} was asked for memory on {stream!r}, which is "
                "not attached. Name it in stream.allocator(helpers=...)."
            )
        return matches[0]


def _account(helper: Stream, budget: Budget) -> Account:
    """The helper's share of the owner's budget, which need not be its own."""
    state = state_of(helper)
    if state.account is not None and state.account.budget is budget:
        return state.account
    with state.scheduler.lock:
        if budget not in state.guest_accounts:
            retirement = state.scheduler.retirement
            state.guest_accounts[budget] = Account(budget, helper, state.timeline, retirement)
        return state.guest_accounts[budget]


def allocator(stream: Stream, helpers: Iterable[object]) -> AbstractContextManager[Allocator]:
    return Allocator(stream)._scope(helpers)  # noqa: SLF001
