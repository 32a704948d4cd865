"""How the rows of a chunk are shared out among the thread blocks that sum their products."""

from ferrule.ops.common.kernels import ceil_div

TILE = 128
THREADS = 2 * TILE
SHARED_BYTES = 2 * THREADS * 128


def tiles_for(width: int) -> int:
    """The tiles on and below the diagonal."""
    side = ceil_div(width, TILE)
    return side * (side + 1) // 2


def total_shares(rows: int, width: int, multiprocessors: int) -> int:
    return min(ceil_div(rows, 256), ceil_div(16 * multiprocessors, ceil_div(width, TILE)))


def product_shares(rows: int, width: int, multiprocessors: int) -> int:
    """The fewest shares whose last wave of blocks leaves little of the card idle."""
    tiles, shares = tiles_for(width), 1
    while 0.9 * ceil_div(tiles * shares, multiprocessors) * multiprocessors > tiles * shares:
        shares += 1
    return min(shares, ceil_div(rows, 1024))


def working_bytes(rows: int, width: int, multiprocessors: int) -> int:
    parts = 3 * width * total_shares(rows, width, multiprocessors)
    tiles = TILE * TILE * tiles_for(width) * product_shares(rows, width, multiprocessors)
    totals, params = 3 * width, 4 * width
    return 8 * (parts + tiles + totals + params)
