"""Stream-ordered device memory."""

from __future__ import annotations

from operator import itemgetter

from ferrule.driver.protocol import KEEP_EVERYTHING, Handle
from ferrule.errors import OutOfMemoryError
from ferrule.runtime.allocation import Allocation, Memory
from ferrule.runtime.budget import Account, PendingFree
from ferrule.runtime.event import Timeline
from ferrule.runtime.failures import attempt, raise_all, warn_all
from ferrule.runtime.retirement import Retirement
from ferrule.runtime.scheduler import Scheduler
from ferrule.runtime.sizes import format_bytes, parse_bytes

# Freed blocks are handed out again, at the same size on the same stream, without asking the driver.
# On the CPU they compete with NumPy's temporaries for the same memory, so fewer are kept.
_CACHE_BYTES = {"cuda": 2**30, "cpu": 32 * 2**20}
# By how much the cached blocks may raise the most memory that has been in use at once. Without
# a budget it is a share of that too, or the phases of a repeated call would evict each other's.
_SLACK_BYTES, _SLACK_SHARE = 16 * 2**20, 4
_MOST_CACHED_SIZES = 256  # more are mostly left over from other work
# Freeing an exported block needs a wait for the whole device. They are quarantined until they add
# up to this, and then share one wait.
_QUARANTINE_BYTES = 256 * 2**20


class Block(Memory):
    def __init__(self, heap: DeviceHeap, nbytes: int) -> None:
        super().__init__(heap.scheduler, 0, nbytes)
        self.heap = heap
        self.account: Account | None = None
        self.pending_free: PendingFree | None = None

    def obtain(self, stream: Handle) -> None:
        self.address = self.scheduler.driver.allocate(stream, self.nbytes)
        self.heap.used += self.nbytes
        self.heap.peak = max(self.heap.peak, self.heap.used)
        self.scheduler.retirement.live.add(self)

    def retire(self, retirement: Retirement) -> None:
        heap, account, timeline = self.heap, self.account, self.history.sole
        if account is not None:
            barrier = heap.clear_quarantine if self.exported else None
            self.pending_free = account.credit(self.nbytes, self.history.before_write(), barrier)
            self.account = None
        if self.exported:
            heap.quarantine.append(self)
        elif timeline is None or timeline.closed:
            # Free it once its work is done. Freeing it on a stream would make that one wait.
            super().retire(retirement)
        else:
            heap.used -= self.nbytes
            if heap.cached + self.nbytes > heap.cache_limit:
                heap.free(self, timeline)
            else:
                heap.cache.setdefault((timeline, self.nbytes), []).append(self)
                heap.cached += self.nbytes

    def release(self) -> None:
        scheduler = self.scheduler
        if scheduler.released:
            if self.account is not None:
                self.account.credit_from_finalizer(self.nbytes)
            scheduler.driver.synchronize_context()
            scheduler.call(scheduler.driver.free, None, self.address)
            return
        with scheduler.lock:
            self.heap.used -= self.nbytes
            self.heap.free(self, self.heap.idle_stream)


class DeviceHeap:
    """Allocates, caches and frees blocks. Users see it through `Pool`."""

    def __init__(self, scheduler: Scheduler, idle_stream: Timeline) -> None:
        self.scheduler = scheduler
        self.idle_stream = idle_stream  # Takes the frees that belong to no stream.
        self.used = self.peak = 0
        self.cache: dict[tuple[Timeline, int], list[Block]] = {}
        self.cached = 0
        self.cache_limit = _CACHE_BYTES[scheduler.driver.kind]
        self.quarantine: list[Block] = []

    def allocate(self, timeline: Timeline, nbytes: int, account: Account | None) -> Allocation:
        scheduler = self.scheduler
        retirement = scheduler.retirement
        if scheduler.refusal or timeline.closed:
            scheduler.check(timeline)
        if not nbytes:
            return Allocation(Memory(scheduler))
        if account is not None:
            if retirement.dropped:
                retirement.collect(poll=False)
            account.charge(nbytes)
        errors: list[BaseException] = []
        try:
            with scheduler.lock:
                if retirement.dropped and not scheduler.refusal:
                    retirement.retire_dropped(errors)
                if cached := self.cache.get((timeline, nbytes)):
                    block = cached.pop()
                    self.cached -= nbytes
                    self.used += nbytes
                    retirement.live.add(block)
                    allocation: Allocation | None = Allocation(block)
                else:
                    allocation = None
            if errors:
                warn_all(errors)
            if retirement.deferred:
                retirement.collect()
            if allocation is None:
                allocation, block = self._allocate_fresh(timeline, nbytes, account is not None)
        except BaseException:
            if account is not None:
                account.credit(nbytes, [])
            raise
        block.account = account
        return allocation

    def _allocate_fresh(
        self, timeline: Timeline, nbytes: int, budgeted: bool
    ) -> tuple[Allocation, Block]:
        scheduler = self.scheduler
        if sum(block.nbytes for block in list(self.quarantine)) > _QUARANTINE_BYTES:
            self.clear_quarantine()
        peak = max(self.peak, self.used + nbytes)
        slack = _SLACK_BYTES if budgeted else max(_SLACK_BYTES, peak // _SLACK_SHARE)
        room = peak + slack - self.used - nbytes
        if self.cached > room or len(self.cache) > _MOST_CACHED_SIZES:
            with scheduler.lock:
                scheduler.check()
                self._evict(room)
        block = Block(self, nbytes)
        allocation = Allocation(block)
        # Allocating counts as the first write: another stream must not touch the memory before.
        if nbytes <= scheduler.driver.limits.total_memory:
            for last_try in (False, True):
                try:
                    scheduler.submit(timeline, (), [allocation], (), block.obtain)
                    return allocation, block
                except OutOfMemoryError:
                    if not last_try:
                        self._reclaim()
        raise OutOfMemoryError(
            f"{scheduler.label} has no room for {nbytes:,} bytes ({format_bytes(nbytes)}): "
            f"{format_bytes(self.available())} is free, and this device's arrays hold "
            f"{format_bytes(self.used)}. Close some arrays, or work in smaller pieces."
        )

    def available(self) -> int:
        scheduler = self.scheduler
        scheduler.retirement.collect()
        with scheduler.lock:
            scheduler.check()
            return scheduler.call(scheduler.driver.available_memory) + self.cached

    def reserved(self) -> int:
        scheduler = self.scheduler
        scheduler.retirement.collect()
        with scheduler.lock:
            scheduler.check()
            return scheduler.call(scheduler.driver.pool_reserved)

    def trim(self, nbytes: int) -> None:
        scheduler, self.peak = self.scheduler, 0
        if self.reserved() <= nbytes:
            return
        self.clear_quarantine()
        with scheduler.lock:
            scheduler.check()
            self.flush()
            for timeline in scheduler.timelines:
                scheduler.poll(timeline)
            idle = [t for t in scheduler.timelines if not t.marks and t.foreign is None]
        # CUDA gives up only memory whose free the host has seen finish.
        raise_all([error for timeline in idle for error in scheduler.drain(timeline)])
        with scheduler.lock:
            scheduler.check()
            scheduler.call(scheduler.driver.trim_pool, nbytes)

    def _reclaim(self) -> None:
        """Finish every pending free, so that running out does not depend on timing."""
        raise_all(self.scheduler.drain_all())
        self.scheduler.retirement.collect()
        self.trim(0)

    def clear_quarantine(self) -> None:
        """Free exported blocks, once every kernel that a consumer may have queued is done."""
        scheduler = self.scheduler
        with scheduler.lock:
            blocks = list(self.quarantine)
        if not blocks:
            return
        scheduler.driver.synchronize_context()
        errors: list[BaseException] = []
        with scheduler.lock:
            for block in blocks:
                if block in self.quarantine:
                    self.quarantine.remove(block)
                    self.used -= block.nbytes
                    if block.pending_free is not None:
                        block.pending_free.barrier = None
                    attempt(errors, self.free, block, self.idle_stream)
        raise_all(errors)

    def flush(self, only: Timeline | None = None) -> None:
        """Under the lock: hand the cached blocks of one stream, or of all, to the driver."""
        errors: list[BaseException] = []
        for key in [key for key in self.cache if only in (None, key[0])]:
            for block in self.cache.pop(key):
                self.cached -= block.nbytes
                attempt(errors, self.free, block, key[0])
        raise_all(errors)

    def _evict(self, room: int) -> None:
        """Under the lock. The largest blocks go first, so that a repeated call finds the most."""
        if len(self.cache) > _MOST_CACHED_SIZES:
            self.flush()
        for key in sorted(filter(self.cache.get, self.cache), key=itemgetter(1), reverse=True):
            if self.cached <= room:
                break
            while self.cache[key] and self.cached > room:
                self.cached -= (block := self.cache[key].pop()).nbytes
                self.free(block, key[0])

    def free(self, block: Block, timeline: Timeline) -> None:
        stream = None if timeline.destroyed else timeline.handle
        self.scheduler.call(self.scheduler.driver.free, stream, block.address)


class Pool:
    """The memory that a device's streams allocate from: `device.pool`. Sizes are in bytes."""

    def __init__(self, heap: DeviceHeap) -> None:
        self._heap, self._scheduler = heap, heap.scheduler
        self._threshold = KEEP_EVERYTHING

    @property
    def used(self) -> int:
        """Held by arrays, or not yet safe to reuse. Does not wait for the device."""
        self._scheduler.check()
        self._scheduler.retirement.collect()
        return self._heap.used

    @property
    def reserved(self) -> int:
        """Taken from the system, in use or not. Does not wait for the device."""
        return self._heap.reserved()

    @property
    def release_threshold(self) -> int:
        """Idle memory beyond this goes back to the system. By default none does."""
        self._scheduler.check()
        return self._threshold

    @release_threshold.setter
    def release_threshold(self, size: int | str) -> None:
        nbytes, scheduler = min(parse_bytes(size), KEEP_EVERYTHING), self._scheduler
        with scheduler.lock:
            scheduler.check()
            scheduler.call(scheduler.driver.set_release_threshold, nbytes)
            self._threshold = nbytes
            self._heap.cache_limit = min(nbytes, _CACHE_BYTES[scheduler.driver.kind])
            self._heap.flush()

    def trim(self, keep: int | str = 0) -> None:
        """Give idle memory back to the system, until at most `keep` is reserved or none is idle."""
        self._heap.trim(min(parse_bytes(keep), KEEP_EVERYTHING))

    def __repr__(self) -> str:
        return f"<Pool of {self._scheduler.label}, {format_bytes(self._heap.used)} used>"
