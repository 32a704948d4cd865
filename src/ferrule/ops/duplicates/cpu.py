"""Visits to lists on the CPU, with the int8 scan."""

import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import Floats, HostArray, Mask, RowIds
from ferrule.ops.common.kernels import ceil_div, host_views
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.threads import share_out, thread_count
from ferrule.ops.duplicates.lists import Labels, Listed, Lists, Met, TooManyPairs
from ferrule.ops.duplicates.plan import Speeds, cut_visits
from ferrule.ops.exact.quantize.cpu import TILE_ROWS, Tiles
from ferrule.ops.exact.scan import cpu_plan
from ferrule.ops.exact.scan.cpu import Scanner, Within
from ferrule.ops.native import aligned_bytes
from ferrule.runtime import Array

_ROW_EXTRAS = 6  # bytes: its number and label
_SLOT_BYTES = 24  # a visit's place, row and lowest partner, with their temporaries
_SHARES = 4  # of the working memory: for the centroids, the bits, the visits and the threads
_VISITORS = 120  # that meet a list together
_TILES_PER_VISIT = 4  # that could be scanned while a visitor is quantized
_PRODUCTS_PER_BLOCK = 1 << 31  # of bytes: some 10 ms
_BLOCKS_PER_ROUND = 32  # for each thread, before the pairs are handed on
_MOST_PAIRS = 1 << 24  # in a round
_PAIRS_PER_REFINEMENT = 100  # that the scan rules out in the same time
_FREE_REFINEMENTS = 1 << 20


class _Codes(NamedTuple):
    tiles: Tiles
    labels: Labels
    memory: Array


class CpuLists(Lists[_Codes]):
    SPEEDS = Speeds(
        fewest_pairs=1.25e9, route=3, meet=1.1, visit=450, row=2500, lists_per_root=2,
        pair=300, sample=48, iterations=6, own_share=0.5, reread=8000,
    )  # fmt: skip
    MOST_WORKING_BYTES = 512 << 20

    @staticmethod
    def bytes_per_row(width: int, coarse: bool = False) -> int:
        return ceil_div(Tiles.nbytes(TILE_ROWS, width, "int8"), TILE_ROWS) + _ROW_EXTRAS

    @staticmethod
    def least_work(lists: int, width: int) -> int:
        centroids = Tiles.nbytes(lists, width, "int8") + _SLOT_BYTES * lists
        return _SHARES * max(centroids, cpu_plan.most_bytes_for(width, 0, 12))

    def _prepare(self, centroids: Floats) -> None:
        self._share, self._around = self.work // _SHARES, (self.centre, self.scale)
        self._centroids = Tiles(centroids, Metric.SQEUCLIDEAN, None, "int8", self._around)
        self._kernels = self._centroids.kernels

    def _encode(self, values: Array, rows: RowIds, labels: Labels) -> _Codes:
        memory = self.stream.empty((Tiles.nbytes(len(rows), self.width, "int8"),), np.uint8)
        stored, room = host_views(self.stream, reads=[values], writes=[memory])
        return _Codes(Tiles(stored, self.metric, rows, "int8", self._around, room), labels, memory)

    def _route(self, visitors: Listed[_Codes], start: int, most: int, tiles: range) -> HostArray:
        """A line of bits for each of up to `most` places from `start`."""
        rows, labels = visitors.rows[start:], visitors.codes.labels[start:]
        count = max(1, min(most, len(rows), self._share // (8 * len(tiles))))
        visits, size = np.empty((count, len(tiles)), np.uint64), self.width * TILE_ROWS * len(tiles)
        nbytes = self._kernels.router_bytes(self.width, len(tiles))
        threads = max(1, min(thread_count(), self._share // nbytes))
        step = max(_VISITORS, min(_PRODUCTS_PER_BLOCK // size, count // (4 * threads)))

        def route(first: int, _: int) -> None:
            router = self._kernels.Router(
                centroids=self._centroids.struct, values=visitors.codes.tiles.values,
                metric=self.metric, reach=float(self.reach), first=tiles.start, stop=tiles.stop,
                memory=aligned_bytes(nbytes),
            )  # fmt: skip
            own = visits[first : first + step]
            self._kernels.route_rows(router, rows[first:], labels[first:], len(own), own)

        share_out(route, range(0, count, step), threads)
        return visits

    def _count(self, visits: HostArray) -> HostArray:
        sizes = np.zeros(visits.shape[1] * TILE_ROWS, np.int64)
        self._kernels.list_visitors(visits, *visits.shape, sizes, None)
        return sizes

    def _everywhere(self, visitors: Listed[_Codes], most: int) -> Iterator[tuple[slice, HostArray]]:
        done = 0
        while done < len(visitors.rows):
            visits = self._route(visitors, done, most, range(self._centroids.tiles))
            yield slice(done, done := done + len(visits)), visits

    def count_visits(self, visitors: Listed[_Codes]) -> HostArray:
        parts = self._everywhere(visitors, len(visitors.rows))
        total: HostArray = np.sum([self._count(visits) for _, visits in parts], axis=0)
        return total[: self.count]

    def regions_visited(
        self, visitors: Listed[_Codes], region_of: RowIds
    ) -> Iterator[tuple[slice, Mask]]:
        regions = int(region_of.max()) + 1
        for places, visits in self._everywhere(visitors, self._share // regions):
            marks = np.zeros((regions, len(visits)), bool)
            self._kernels.mark_regions(visits, *visits.shape, region_of, marks)
            yield places, marks

    def meet(
        self, visitors: Listed[_Codes], members: Listed[_Codes], advance: Callable[[float], object]
    ) -> Iterator[Met]:
        low, high = (np.flatnonzero(np.diff(members.starts))[[0, -1]] // TILE_ROWS).tolist()
        done, most, first_list = 0, len(visitors.rows), low * TILE_ROWS
        meeter = _Meeter(visitors, members, self.radius, self._share)
        while done < len(visitors.rows):
            bits = self._route(visitors, done, most, range(low, high + 1))
            sizes, count = self._count(bits), len(bits)
            if (excess := sizes.sum() * _SLOT_BYTES / self._share) > 1 and count > 1:
                most = max(1, int(count / excess / 1.25))
                continue
            firsts, places = sizes.cumsum() - sizes, np.empty(sizes.sum(), np.int32)
            self._kernels.list_visitors(bits, *bits.shape, firsts.copy(), places)
            places += done
            rows, lowest = visitors.rows[places], None
            if visitors is members:  # two rows of one list visit each other: the lower reports it
                lists = np.repeat(np.arange(len(sizes), dtype=np.uint16) + first_list, sizes)
                lowest = np.where(visitors.codes.labels[places] == lists, rows + np.int64(1), 0)
            cut = cut_visits(sizes, members.starts[first_list:], meeter.size, TILE_ROWS)
            meetings = np.stack([firsts[cut.lists] + cut.before, cut.filled, *cut.ranges.T], axis=1)
            for met, share in meeter.rounds(rows, lowest, meetings):
                yield met
                advance(count * share)
            advance(0 if len(meetings) else count)
            done += count


class _Meeter:
    """Scanners for all threads. It gives up where int8 is too coarse to tell the rows apart."""

    def __init__(
        self, visitors: Listed[_Codes], members: Listed[_Codes], radius: float, memory: int
    ) -> None:
        tiles, self._alone, self._pieces = members.codes.tiles, visitors is members, list[Met]()
        self._threads = min(thread_count(), memory // cpu_plan.most_bytes_for(tiles.width, 0, 12))
        each = cpu_plan.most_bytes_for(tiles.width, 0, _VISITORS) / _VISITORS
        self.size = max(6, min(_VISITORS, int(memory / self._threads / each) // 6 * 6))
        self._width, self._held, self._found = tiles.width, 0, 0
        self._patience = (
            _FREE_REFINEMENTS + len(visitors.rows) * tiles.count // _PAIRS_PER_REFINEMENT
        )
        goal = Within(radius, lambda *_: None)  # `rounds` takes the pairs itself
        queries = visitors.codes.tiles.values
        self._scanners = [
            Scanner(tiles, queries, goal, tiles.kernels.PairFilter(), self.size, None)
            for _ in range(self._threads)
        ]

    def rounds(
        self, rows: RowIds, lowest: HostArray | None, meetings: HostArray
    ) -> Iterator[tuple[Met, float]]:
        """The pairs of a few meetings at a time, and their share of the work."""
        if not len(meetings):
            return
        tiles = meetings[:, 3] - meetings[:, 2] + _TILES_PER_VISIT
        work = (meetings[:, 1] * tiles * TILE_ROWS * self._width).cumsum()
        step = min(_PRODUCTS_PER_BLOCK, work[-1] // (4 * self._threads) + 1)
        blocks = np.split(meetings, np.flatnonzero(np.diff(work // step)) + 1)
        lock = threading.Lock()

        def meet(block: HostArray, thread: int) -> Iterator[None]:
            scanner, at = self._scanners[thread], np.zeros(2, np.int64)
            while at[0] < len(block):
                scanner.kernels.meet_lists(scanner.struct, rows, lowest, block, len(block), at)
                count, scanner.struct.pairs = scanner.struct.pairs, 0
                with lock:
                    self._collect(Met._make(column[:count].copy() for column in scanner.pairs))
                yield

        size = _BLOCKS_PER_ROUND * self._threads
        for start in range(0, len(blocks), size):
            self._pieces, self._held, own = [], 0, blocks[start : start + size]
            share_out(meet, own, self._threads)
            met = Met(*map(np.concatenate, zip(*self._pieces, strict=True)))
            if self._alone:  # a tile may hold rows of the visitor's own list too
                met = Met(*(column[met.visitors != met.members] for column in met))
            yield met, len(own) / len(blocks)

    def _collect(self, met: Met) -> None:
        self._pieces.append(met)
        self._held, self._found = self._held + len(met.values), self._found + len(met.values)
        wasted = sum(scanner.struct.refined for scanner in self._scanners) - self._found
        if self._held > _MOST_PAIRS or wasted > self._patience:
            raise TooManyPairs
