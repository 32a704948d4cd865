"""Visits to lists on tensor cores."""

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
from ferrule.ops.duplicates.plan import Cut, Speeds, cut_visits
from ferrule.ops.exact.batch import code_bytes
from ferrule.runtime import Array

_ROW_EXTRAS = 14  # bytes: its number, label, low and high
_PAIR_BYTES = 16
_SLOT_BYTES = 5  # with its share of its tile's list, fill and range
_LINES_PER_LAUNCH = 1 << 37  # products of 128-byte lines: some 30 ms, so an overflow shows soon
_SHARES = 8  # of the working memory. No array of a batch takes more than two


class _Codes(NamedTuple):
    """By place. encode.cu describes the `lows` and `highs`."""

    tiles: Array
    lows: Array
    highs: Array
    rows: Array
    labels: Array


class _Routed(NamedTuple):
    """The visits of a range of places, as bits, to the lists of some tiles of centroids."""

    places: slice
    lists: slice
    bits: Array


class _Tiles(NamedTuple):
    """A `Cut` into tiles of queries on the device, with the visitors' places."""

    slots: Array
    filled: Array
    lists: Array
    ranges: Array


class GpuLists(Lists[_Codes]):
    SPEEDS = Speeds(
        fewest_pairs=1.6e11, route=2.5, meet=3.0, visit=1500, row=12000, lists_per_root=2
    )
    MOST_WORKING_BYTES = 4 << 30

    @staticmethod
    def bytes_per_row(width: int) -> int:
        return code_bytes(width, "float16") + _ROW_EXTRAS

    @staticmethod
    def least_work(lists: int, width: int) -> int:
        places, code = lists + TILE_ROWS, code_bytes(width, "float16")
        centroids = places * (8 * padded_width(width) + code + _ROW_EXTRAS)
        tiles = TILE_QUERIES * max(2 * code, _SLOT_BYTES * places, 2 * padded_width(width))
        return _SHARES * max(centroids // 2, tiles)

    def _prepare(self, centroids: Floats) -> None:
        stream, padding = self.stream, padded_width(self.width) - self.width
        self._code = code_bytes(self.width, "float16")
        self._blocks, self._share = self._code // LINE_BYTES, self.work // _SHARES
        self._mainloop = mainloop_for(stream.device)
        self._centre = stream.upload(np.pad(self.centre, (0, padding)))
        padded = np.pad(centroids, ((0, 0), (0, padding))) if padding else centroids
        self._centroids = stream.upload(padded)
        self._codes, self._lows, self._highs = self._quantize(self._centroids, None, None)

    def _encode(self, values: Array, rows: RowIds, labels: Labels) -> _Codes:
        arrays = self.stream.upload(rows), self.stream.upload(labels)
        return _Codes(*self._quantize(values, *arrays), *arrays)

    def _quantize(
        self, values: Array, rows: Array | None, labels: Array | None
    ) -> tuple[Array, Array, Array]:
        stream, count, width = self.stream, len(values if rows is None else rows), values.shape[1]
        places = ceil_div(count, TILE_ROWS) * TILE_ROWS
        codes = stream.empty((places * self._code,), np.uint8)
        lows, highs = stream.empty((places,), np.float32), stream.empty((places,), np.float32)
        subwarp_kernel("encode_in_lists", values.dtype, width, INT8=0)(
            stream, subwarp_blocks(places, width), 256,
            metric=Metric.SQEUCLIDEAN if labels is None else self.metric,
            values=values, width=width, rows=rows, labels=labels, count=count, places=places,
            centroids=self._centroids, centre=self._centre, scale=self.scale, blocks=self._blocks,
            codes=codes, lows=lows, highs=highs,
        )  # fmt: skip
        return codes, lows, highs

    def _as_queries(
        self, codes: Array, places: slice, slots: Array | None = None, filled: Array | None = None
    ) -> Array:
        count = places.stop - places.start
        tiles = ceil_div(count, TILE_QUERIES)
        gathered = self.stream.empty((tiles * TILE_QUERIES * self._code,), np.uint8)
        gpu_kernel("gather_codes", INT8=0)(
            self.stream, tiles * TILE_QUERIES // 32, 256, codes=codes, blocks=self._blocks,
            slots=slots, filled=filled, first=places.start, count=count, gathered=gathered,
        )  # fmt: skip
        return gathered

    def _multiply(self, name: str, items: int, /, **arguments: object) -> None:
        loop = self._mainloop
        grid = min(items, loop.blocks(self.stream.device))
        kernel = loop.kernel(name, "float16")
        kernel(self.stream, grid, loop.threads, loop.shared, blocks=self._blocks, **arguments)

    def _route(self, visitors: Listed[_Codes], start: int, most: int, lists: slice) -> _Routed:
        """Routes up to `most` places from `start`: as many as the working memory allows."""
        stream, starts, size = self.stream, visitors.starts, lists.stop - lists.start
        first, tiles = lists.start // TILE_ROWS, size // TILE_ROWS
        home = int(starts.searchsorted(start, "right")) - 1
        last_home = min(home + self._share // (4 * size + self._code), self.count)
        fitting = 2 * self._share // max(size // 8, self._code) // TILE_QUERIES * TILE_QUERIES
        places = slice(start, min(start + min(most, fitting), int(starts[last_home])))
        homes = slice(home, int(starts.searchsorted(places.stop)))
        count, home_count = places.stop - start, homes.stop - home
        table = stream.empty((home_count, size), np.float32)
        self._multiply(
            "tabulate_gaps", ceil_div(home_count, TILE_QUERIES) * tiles,
            home_codes=self._as_queries(self._codes, homes), home_highs=self._highs[homes],
            homes=home_count, codes=self._codes, lows=self._lows, highs=self._highs,
            first=first, tiles=tiles, splits=tiles, reach=float(self.reach), table=table,
        )  # fmt: skip
        bits = stream.empty((size // 32, count), np.uint32)
        self._multiply(
            "route_rows", ceil_div(count, TILE_QUERIES),
            row_codes=self._as_queries(visitors.codes.tiles, places),
            lows=visitors.codes.lows[places],
            highs=visitors.codes.highs[places], labels=visitors.codes.labels[places], count=count,
            codes=self._codes, first=first, tiles=tiles, table=table, first_home=home, visits=bits,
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

    def meet(
        self, visitors: Listed[_Codes], members: Listed[_Codes], advance: Callable[[float], object]
    ) -> Iterator[Met]:
        low, high = (np.flatnonzero(np.diff(members.starts))[[0, -1]] // TILE_ROWS).tolist()
        lists = slice(low * TILE_ROWS, (high + 1) * TILE_ROWS)
        starts, done, most = self.stream.upload(members.starts), 0, len(visitors.rows)
        while done < len(visitors.rows):
            routed = self._route(visitors, done, most, lists)
            count, visits = routed.places.stop - done, self._count(routed)
            cut = cut_visits(visits, members.starts[lists.start :], TILE_QUERIES, TILE_ROWS)
            if len(cut.lists) * TILE_QUERIES * _SLOT_BYTES > self._share and count > TILE_QUERIES:
                most = max(count // 2, TILE_QUERIES)
                del routed
                continue
            tiles = self._tiles(routed, cut) if len(cut.lists) else None
            del routed
            if tiles:
                work = np.concatenate([[0], np.diff(cut.ranges).cumsum()])
                yield from self._meet_tiles(visitors, members, starts, tiles, work)
            del tiles
            done += count
            advance(count)

    def _tiles(self, routed: _Routed, cut: Cut) -> _Tiles:
        stream, firsts = self.stream, np.flatnonzero(cut.before == 0)
        starts = np.full(32 * len(routed.bits), -1, np.int32)
        starts[cut.lists[firsts]] = firsts * TILE_QUERIES
        slots = stream.empty((len(cut.lists), TILE_QUERIES), np.int32)
        self._list_visitors(routed, stream.upload(starts), slots, None)
        columns = cut.filled, cut.lists + routed.lists.start, cut.ranges
        return _Tiles(slots, *(stream.upload(column.astype(np.int32)) for column in columns))

    def _meet_tiles(
        self, visitors: Listed[_Codes], members: Listed[_Codes], starts: Array, tiles: _Tiles,
        work: HostArray,
    ) -> Iterator[Met]:  # fmt: skip
        """`work` counts the tiles of members that come before each tile of visitors."""
        stream, capacity = self.stream, min(self._share // _PAIR_BYTES, 1 << 24)
        pairs = stream.empty((capacity,), np.int32), stream.empty((capacity,), np.int32)
        fitting = 2 * self._share // (TILE_QUERIES * self._code)
        step = _LINES_PER_LAUNCH // (TILE_QUERIES * TILE_ROWS * self._blocks)
        done, most = 0, fitting
        while done < len(tiles.lists):
            count = min(most, max(1, int(work.searchsorted(work[done] + step, "right")) - 1 - done))
            own = _Tiles(*(array[done : done + count] for array in tiles))
            found = stream.zeros((1,), np.uint64)
            self._multiply(
                "meet_lists", count,
                gathered=self._as_queries(visitors.codes.tiles, slice(0, own.slots.size), *own[:2]),
                slots=own.slots, filled=own.filled, tile_lists=own.lists, ranges=own.ranges,
                tiles=count, visitor_rows=visitors.codes.rows, visitor_lows=visitors.codes.lows,
                visitor_labels=visitors.codes.labels if visitors is members else None,
                member_codes=members.codes.tiles, starts=starts, member_rows=members.codes.rows,
                member_tiles=len(members.codes.lows) // TILE_ROWS,
                member_lows=members.codes.lows, threshold=float(self.threshold),
                pair_visitors=pairs[0], pair_members=pairs[1], capacity=capacity, found=found,
            )  # fmt: skip
            if (size := int(stream.download(found)[0])) > capacity:
                if count == 1:
                    raise TooManyPairs
                most = max(1, count // 8)
                continue
            done, most = done + count, min(2 * most, fitting) if 4 * size < capacity else most
            if size:
                yield self._refine(visitors.values, members.values, *(p[:size] for p in pairs))

    def _refine(self, visitors: Array, members: Array, left: Array, right: Array) -> Met:
        stream, count, padded = self.stream, len(left), padded_width(self.width)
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
