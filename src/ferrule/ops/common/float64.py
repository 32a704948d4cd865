"""How much dearer float64 work is on a card than where the plans' constants were measured."""

from ferrule.runtime import Stream

# An H100 refines as fast as it reads memory, which is this many float32 elements in a clock.
_ELEMENTS_PER_CLOCK = 450
_FLOAT32_LANES = 128  # in a multiprocessor
_OPERATIONS = 3  # for each element: convert, subtract, multiply and add


def float64_cost(stream: Stream) -> int:
    """1 on a data-centre card. On a GeForce card, float64 arithmetic is slower than the memory."""
    limits = stream.device.limits
    if limits.float64_slowdown <= 2:
        return 1
    lanes = limits.multiprocessors * _FLOAT32_LANES / limits.float64_slowdown
    return max(1, round(_ELEMENTS_PER_CLOCK * _OPERATIONS / lanes))
