"""What arrays share: one piece of memory, its history, and its lifetime."""

from ferrule.errors import ClosedError, OwnershipError
from ferrule.runtime.hazards import History
from ferrule.runtime.retirement import Resource, Retirement
from ferrule.runtime.scheduler import Scheduler


class Memory(Resource):
    """A range of addresses and the work on it. Empty arrays use this base class as it is."""

    pinned = False
    mapped = 0  # Open `map()` scopes.
    external_uses = 0  # Open `external` blocks that name it.
    # Another library was given the address, and may still have kernels queued after it lets go.
    exported = False

    def __init__(self, scheduler: Scheduler, address: int = 0, nbytes: int = 0) -> None:
        self.scheduler = scheduler
        self.address = address
        self.nbytes = nbytes
        self.history = History()

    def retire(self, retirement: Retirement) -> None:
        retirement.defer(self.history.before_write(), self.release)


class Allocation:
    """A counted reference to `Memory`: when the last holder lets go, the memory is retired.

    `gate` is the scheduler that may queue work on it, or None while it is mapped or after its
    lease was closed. So a launch checks owner and state with one comparison; `admit` explains.
    """

    __slots__ = ("__weakref__", "gate", "history", "memory")

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.history = memory.history
        self.gate: Scheduler | None = memory.scheduler

    def admit(self, scheduler: Scheduler) -> None:
        if self.gate is scheduler:
            return
        owner = self.memory.scheduler
        if owner is not scheduler:
            raise OwnershipError(
                f"An array of {owner.label} was given to {scheduler.label}. Each Device owns its "
                "arrays: use a stream of the first, or download and upload the values."
            )
        if self.memory.mapped:
            raise OwnershipError(
                "This pinned array is mapped, so the host owns it. Leave the map() block first."
            )
        raise ClosedError("The lease that this array is part of is closed. Borrow it again.")

    def check_unfrozen(self) -> None:
        if self.history.freezes and self.history.is_frozen(self.memory.address, self.memory.nbytes):
            raise OwnershipError(
                "This array cannot be written while an Arrow export of it lives, because Arrow "
                "memory never changes. Drop the consumer's array first, or write to a copy."
            )

    def __del__(self) -> None:
        memory = self.memory
        memory.scheduler.retirement.drop(memory)
