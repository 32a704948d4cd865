"""How the merge kernel is sized for a given k."""

_ITEM_BYTES = 16
_MOST_SHARED_ITEMS = 2560


def room_for(k: int) -> int:
    """How many rows one block sorts at a time: the best k, and the newcomers."""
    return max(512, 5 * k // 2)


def threads_for(k: int) -> int:
    return 128 if k <= 128 else 256 if k <= 512 else 1024


def shared_bytes(k: int) -> int:
    return _ITEM_BYTES * room_for(k) if room_for(k) <= _MOST_SHARED_ITEMS else 0


def scratch_bytes(k: int) -> int:
    """Device memory for each query, where shared memory is too small."""
    return _ITEM_BYTES * room_for(k) - shared_bytes(k)
