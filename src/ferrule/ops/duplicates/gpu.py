"""Visits to lists on tensor cores."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import Floats, HostArray, Mask, RowIds
from ferrule.ops.common.kernels import (
    ceil_div,
    element_name,
    gpu_kernel,
    padded_width,
    subwarp_blocks,
    subwarp_kernel,
    subwarp_lanes,
)
from ferrule.ops.common.mainloop import LINE_BYTES, TILE_QUERIES, TILE_ROWS, mainloop_for
from ferrule.ops.common.metrics import Metric
from ferrule.ops.duplicates.lists import Labels, Listed, Lists, Met, TooManyPairs
from ferrule.ops.duplicates.plan import Speeds
from ferrule.ops.exact.batch import Precision, code_bytes
from ferrule.runtime import Array

_ROW_EXTRAS = 14  # bytes: its number, label, low and high
_PAIR_BYTES = 16
_SLOT_BYTES = 5  # with its share of its tile's list, fill and range
_LINES_PER_STEP = 1 << 37  # products of 128-byte lines: some 30 ms, so an overflow shows soon
_ROUTE_EXTRAS = 8  # bytes: a routed row's low and high
_SHARES = 8  # of the working memory. No array of a batch takes more than two


class _Scheme(NamedTuple):
    precision: Precision
    scale: float
    size: int  # bytes of a code

    @property
    def blocks(self) -> int:
        return self.size // LINE_BYTES


class _Codes(NamedTuple):
    """By place, for meetings. encode.cu describes the `lows`."""

    tiles: Array
    lows: Array
    rows: Array
    labels: Array


class _Routed(NamedTuple):
    """The visits of a range of places, as bits, to the lists of some tiles of centroids."""

    places: slice
    lists: slice
    bits: Array


class _Tiles(NamedTuple):
    """The visitors' places, list after list, in tiles of queries. See visits.cu."""

    slots: Array
    filled: Array
    lists: Array
    ranges: Array


class GpuLists(Lists[_Codes]):
    SPEEDS = Speeds(
        fewest_pairs=2.5e11, route=8, meet=2, visit=1300, row=50_000, lists_per_root=2,
        pair=100_000, sample=96, iterations=8,
    )  # fmt: skip
    MOST_WORKING_BYTES = 4 << 30

    @staticmethod
    def bytes_per_row(width: int, coarse: bool = False) -> int:
        return code_bytes(width, "int8" if coarse else "float16") + _ROW_EXTRAS

    @staticmethod
    def least_work(lists: int, width: int) -> int:
        places, code = lists + TILE_ROWS, code_bytes(width, "float16")
        centroids = places * (8 * padded_width(width) + code + _ROW_EXTRAS)
        tiles = TILE_QUERIES * max(
            2 * code + _ROUTE_EXTRAS, _SLOT_BYTES * places, 2 * padded_width(width)
        )
        return _SHARES * max(centroids // 2, tiles)

    def _prepare(self, centroids: Floats) -> None:
        stream, padding = self.stream, padded_width(self.width) - self.width
        self._share, self._mainloop = self.work // _SHARES, mainloop_for(stream.device)
        # Routing is always in float16, as its error adds to the reach. Meetings take far longer.
        self._fine = _Scheme("float16", self.scale, code_bytes(self.width, "float16"))
        self._meeting = self._fine
        if self.peak is not None:
            scale = min(127 / self.peak, 2.0**400)
            self._meeting = _Scheme("int8", scale, code_bytes(self.width, "int8"))
        self._centre = stream.upload(np.pad(self.centre, (0, padding)))
        padded = np.pad(centroids, ((0, 0), (0, padding))) if padding else centroids
        self._centroids = stream.upload(padded)
        self._codes, self._lows, self._highs = self._quantize(self._fine, self._centroids)

    def _encode(self, values: Array, rows: RowIds, labels: Labels) -> _Codes:
        arrays = self.stream.upload(rows), self.stream.upload(labels)
        return _Codes(*self._quantize(self._meeting, values, arrays[0])[:2], *arrays)

    def _quantize(
        self, scheme: _Scheme, values: Array, rows: Array | None = None, labels: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """The codes, lows and highs of the centroids, or of `rows`: as queries, with `labels`."""
        stream, count, width = self.stream, len(values if rows is None else rows), values.shape[1]
        tile = TILE_ROWS if labels is None else TILE_QUERIES
        places = ceil_div(count, tile) * tile
        codes = stream.empty((places * scheme.size,), np.uint8)
        lows, highs = stream.empty((places,), np.float32), stream.empty((places,), np.float32)
        int8 = int(scheme.precision == "int8")
        subwarp_kernel("encode_in_lists", values.dtype, width, INT8=int8)(
            stream, subwarp_blocks(places, width), 256,
            metric=Metric.SQEUCLIDEAN if rows is None else self.metric,
            values=values, width=width, rows=rows, labels=labels, count=count, places=places,
            centroids=self._centroids, centre=self._centre, scale=scheme.scale,
            blocks=scheme.blocks, tile=tile, codes=codes, all_lows=lows, highs=highs,
        )  # fmt: skip
        return codes, lows, highs

    def _as_queries(
        self, scheme: _Scheme, codes: Array, places: slice, slots: Array | None = None,
        filled: Array | None = None,
    ) -> Array:  # fmt: skip
        count = places.stop - places.start
        tiles = ceil_div(count, TILE_QUERIES)
        gathered = self.stream.empty((tiles * TILE_QUERIES * scheme.size,), np.uint8)
        gpu_kernel("gather_codes", INT8=0)(
            self.stream, tiles * TILE_QUERIES // 32, 256, codes=codes, blocks=scheme.blocks,
            slots=slots, filled=filled, first=places.start, count=count, gathered=gathered,
        )  # fmt: skip
        return gathered

    def _multiply(self, name: str, scheme: _Scheme, items: int, /, **arguments: object) -> None:
        loop = self._mainloop
        grid, kernel = (
            min(items, loop.blocks(self.stream.device)),
            loop.kernel(name, scheme.precision),
        )
        kernel(self.stream, grid, loop.threads, loop.shared, blocks=scheme.blocks, **arguments)

    def _route(self, visitors: Listed[_Codes], start: int, most: int, lists: slice) -> _Routed:
        """Routes up to `most` places from `start`: as many as the working memory allows."""
        stream, starts, size = self.stream, visitors.starts, lists.stop - lists.start
        first, tiles, fine = lists.start // TILE_ROWS, size // TILE_ROWS, self._fine
        home = int(starts.searchsorted(start, "right")) - 1
        last_home = min(home + self._share // (4 * size + fine.size), self.count)
        fitting = (
            2
            * self._share
            // max(size // 8, fine.size + _ROUTE_EXTRAS)
            // TILE_QUERIES
            * TILE_QUERIES
        )
        places = slice(start, min(start + min(most, fitting), int(starts[last_home])))
        homes = slice(home, int(starts.searchsorted(places.stop)))
        count, home_count = places.stop - start, homes.stop - home
        table = stream.empty((home_count, size), np.float32)
        self._multiply(
            "tabulate_gaps", fine, ceil_div(home_count, TILE_QUERIES) * tiles,
            home_codes=self._as_queries(fine, self._codes, homes), home_highs=self._highs[homes],
            homes=home_count, codes=self._codes, lows=self._lows, highs=self._highs,
            first=first, tiles=tiles, splits=tiles, reach=self.reach, table=table,
        )  # fmt: skip
        bits = stream.empty((size // 32, count), np.uint32)
        rows, labels = visitors.codes.rows[places], visitors.codes.labels[places]
        codes, lows, highs = self._quantize(fine, visitors.values, rows, labels)
        self._multiply(
            "route_rows", fine, ceil_div(count, TILE_QUERIES), row_codes=codes, lows=lows,
            highs=highs, labels=labels, count=count, codes=self._codes, first=first, tiles=tiles,
            table=table, first_home=home, visits=bits,
        )  # fmt: skip
        return _Routed(places, lists, bits)

    def _list_visitors(
        self, routed: _Routed, starts: Array | None, slots: Array | None, sizes: Array | None
    ) -> None:
        words, count = routed.bits.shape
        gpu_kernel("list_visitors", INT8=0)(
            self.stream, words, 1024 if count > 8192 else 64, visits=routed.bits, count=count,
            first=routed.places.start, starts=starts, slots=slots, sizes=sizes,
        )  # fmt: skip

    def _count(self, routed: _Routed) -> HostArray:
        """The visitors of each of the routed lists that exists."""
        sizes = self.stream.empty((32 * len(routed.bits),), np.int32)
        self._list_visitors(routed, None, None, sizes)
        return self.stream.download(sizes)[: self.count - routed.lists.start]

    def count_visits(self, visitors: Listed[_Codes]) -> HostArray:
        total, done = np.zeros(self.count, np.int64), 0
        while done < len(visitors.rows):
            routed = self._route(visitors, done, len(visitors.rows), slice(0, len(self._lows)))
            total, done = total + self._count(routed), routed.places.stop
            del routed
        return total

    def regions_visited(
        self, visitors: Listed[_Codes], region_of: RowIds
    ) -> Iterator[tuple[slice, Mask]]:
        stream, regions, done = self.stream, int(region_of.max()) + 1, 0
        on_device, most = stream.upload(region_of), max(1, self._share // regions)
        while done < len(visitors.rows):
            places, _, bits = self._route(visitors, done, most, slice(0, len(self._lows)))
            (words, count), done = bits.shape, places.stop
            marks = stream.zeros((regions, count), np.uint8)
            gpu_kernel("mark_regions", INT8=0)(
                stream, ceil_div(count, 256), 256, visits=bits, count=count, words=words,
                lists=self.count, region_of=on_device, marks=marks,
            )  # fmt: skip
            found = stream.download(marks).view(bool)
            del bits, marks
            yield places, found

    def false_candidates(self, rows: Listed[_Codes]) -> float:
        try:
            found = self.meet(rows, rows, lambda _: None)
            return sum(int(np.count_nonzero(met.values > self.radius)) for met in found)
        except TooManyPairs:
            return math.inf

    def meet(
        self, visitors: Listed[_Codes], members: Listed[_Codes], advance: Callable[[float], object]
    ) -> Iterator[Met]:
        low, high = (np.flatnonzero(np.diff(members.starts))[[0, -1]] // TILE_ROWS).tolist()
        lists = slice(low * TILE_ROWS, (high + 1) * TILE_ROWS)
        edges = members.starts[lists.start : lists.stop + 1]
        spans = np.where(np.diff(edges), -(-edges[1:] // TILE_ROWS) - edges[:-1] // TILE_ROWS, 0)
        starts, done, most = self.stream.upload(members.starts), 0, len(visitors.rows)
        while done < len(visitors.rows):
            routed = self._route(visitors, done, most, lists)
            count, visits = routed.places.stop - done, self._count(routed) * (spans > 0)
            each = -(-visits.astype(np.int64) // TILE_QUERIES)
            excess = each.sum() * TILE_QUERIES * _SLOT_BYTES / self._share
            if excess > 1 and count > TILE_QUERIES:
                most = max(int(count / excess / 1.25), TILE_QUERIES)
                del routed
                continue
            tiles = self._tiles(routed, visits, each, starts) if excess else None
            del routed
            if tiles:
                totals = [np.append(0, own[each > 0].cumsum()) for own in (each, each * spans)]
                for met, share in self._meet_tiles(visitors, members, starts, tiles, *totals):
                    yield met
                    advance(count * share)
            advance(0 if tiles else count)
            del tiles
            done += count

    def _tiles(self, routed: _Routed, visits: HostArray, each: HostArray, starts: Array) -> _Tiles:
        """For lists whose `visits` fill so many tiles `each`."""
        stream, count = self.stream, int(each.sum())
        firsts = np.full(32 * len(routed.bits), -1, np.int32)
        firsts[: len(each)] = np.where(each, (each.cumsum() - each) * TILE_QUERIES, -1)
        shapes = (count, TILE_QUERIES), (count,), (count,), (count, 2)
        tiles, first_slots = (
            _Tiles(*(stream.empty(s, np.int32) for s in shapes)),
            stream.upload(firsts),
        )
        self._list_visitors(routed, first_slots, tiles.slots, None)
        gpu_kernel("describe_tiles", INT8=0)(
            stream, len(visits), 64, visits=stream.upload(visits), first_slots=first_slots,
            first_list=routed.lists.start, starts=starts, lists=tiles.lists, filled=tiles.filled,
            ranges=tiles.ranges,
        )  # fmt: skip
        return tiles

    def _meet_tiles(
        self, visitors: Listed[_Codes], members: Listed[_Codes], starts: Array, tiles: _Tiles,
        ends: HostArray, work: HostArray,
    ) -> Iterator[tuple[Met, float]]:  # fmt: skip
        """Steps, and their shares. The tiles up to `ends` meet `work` tiles of members in all."""
        stream, scheme, capacity = (
            self.stream,
            self._meeting,
            min(self._share // _PAIR_BYTES, 1 << 24),
        )
        pairs = stream.empty((capacity,), np.int32), stream.empty((capacity,), np.int32)
        fitting = 2 * self._share // (TILE_QUERIES * scheme.size)
        step = _LINES_PER_STEP // (TILE_QUERIES * TILE_ROWS * scheme.blocks)
        own, theirs, done, most = visitors.codes, members.codes, 0, len(tiles.lists)
        while done < len(tiles.lists):
            stop = int(np.interp(np.interp(done, ends, work) + step, work, ends))
            stop, found = min(max(stop, done + 1), done + most), stream.zeros((1,), np.uint64)
            for first in range(done, stop, fitting):
                slots, filled, lists, ranges = (
                    a[first : min(first + fitting, stop)] for a in tiles
                )
                every = slice(0, slots.size)
                self._multiply(
                    "meet_lists", scheme, len(lists), tiles=len(lists),
                    gathered=self._as_queries(scheme, own.tiles, every, slots, filled),
                    slots=slots, filled=filled, tile_lists=lists, ranges=ranges,
                    visitor_rows=own.rows, visitor_lows=own.lows,
                    visitor_labels=own.labels if visitors is members else None,
                    member_codes=theirs.tiles, member_rows=theirs.rows, member_lows=theirs.lows,
                    member_tiles=len(theirs.lows) // TILE_ROWS, starts=starts,
                    threshold=self.squared_radius(scheme.scale) / 2,
                    pair_visitors=pairs[0], pair_members=pairs[1], capacity=capacity, found=found,
                )  # fmt: skip
            if (size := int(stream.download(found)[0])) > capacity:
                if stop == done + 1:
                    raise TooManyPairs
                most = max(1, (stop - done) // 8)
                continue
            met = self._refine(visitors.values, members.values, *(p[:size] for p in pairs))
            yield met, (stop - done) / len(tiles.lists)
            done, most = stop, min(2 * most, len(tiles.lists)) if 4 * size < capacity else most

    def _refine(self, visitors: Array, members: Array, left: Array, right: Array) -> Met:
        stream, count, padded = self.stream, len(left), padded_width(self.width)
        if not count:
            return Met(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))
        per_block = 256 // subwarp_lanes(self.width)
        blocks = min(ceil_div(count, per_block), 4 * stream.device.limits.multiprocessors)
        blocks = max(1, min(blocks, self._share // (8 * padded * per_block)))
        scratch = stream.empty((blocks * per_block, padded), np.float64)
        values = stream.empty((count,), np.float64)
        other = element_name(visitors.dtype)
        subwarp_kernel("refine_visits", members.dtype, self.width, VISITOR=other)(
            stream, blocks, 256, metric=self.metric, visitors=visitors, members=members,
            width=self.width, pair_visitors=left, pair_members=right, count=count,
            scratch=scratch, distances=values,
        )  # fmt: skip
        return Met(*map(stream.download, (left, right, values)))
