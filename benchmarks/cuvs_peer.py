"""cuVS as its users tune it: on RMM's asynchronous pool, with resources and outputs made once."""

import functools
import importlib

import numpy as np

from benchmarks import gpu


@functools.cache
def resources():
    import rmm
    from cuvs.common import Resources

    rmm.mr.set_current_device_resource(rmm.mr.CudaAsyncMemoryResource())
    return Resources()


def finished(function, *arguments, **options):
    """cuVS works on a stream of its own, so both it and PyTorch are waited for."""
    gpu.torch.cuda.current_stream().synchronize()
    answer = function(*arguments, **options, resources=resources())
    resources().sync()
    return answer


@functools.lru_cache(4)
def outputs(count: int, k: int, dtype):
    torch = gpu.torch
    return {
        "neighbors": torch.empty(count, k, dtype=dtype, device="cuda"),
        "distances": torch.empty(count, k, dtype=torch.float32, device="cuda"),
    }


def as_products(rows, queries):
    """float16 copies whose largest inner products are the nearest rows: cuVS's fastest way."""
    halves = (rows * rows).sum(1, keepdim=True) / 2
    if halves.max() - halves.min() > 1e-3:
        pad = gpu.torch.nn.functional.pad
        rows = pad(gpu.torch.cat([rows, halves.mean() - halves], 1), (0, 7))
        queries = pad(pad(queries, (0, 1), value=1), (0, 7))
    return rows.half(), queries.half()


def brute_force(rows, queries, k: int, metric: str, indexed: bool):
    from cuvs.neighbors import brute_force

    build = functools.partial(finished, brute_force.build, rows, metric)
    index, found = build() if indexed else None, outputs(len(queries), k, gpu.torch.int64)

    def search():
        finished(brute_force.search, index or build(), queries, k, **found)
        return found["neighbors"]

    return search


def all_neighbours(rows, k: int):
    from cuvs.neighbors import all_neighbors

    found = gpu.torch.empty(len(rows), k, dtype=gpu.torch.int64, device="cuda")
    finished(all_neighbors.build, rows, k, all_neighbors.AllNeighborsParams(), indices=found)
    return found


def kmeans(rows, start, iterations: int):
    from cuvs.cluster import kmeans

    settings = kmeans.KMeansParams(
        n_clusters=len(start), init_method="Array", max_iter=iterations, tol=1e-30
    )
    centroids, labels = start.clone(), rows.new_empty(len(rows), dtype=gpu.torch.int32)
    done = finished(kmeans.fit, settings, rows, centroids)[2]
    finished(kmeans.predict, settings, rows, centroids, labels=labels)
    return labels, centroids, done


class Index:
    """CAGRA, IVF-Flat or IVF-PQ. `half` holds float16 rows, and `refine` re-ranks on the host."""

    def __init__(self, kind: str, rows, half: bool = False, **settings):
        self.module, self.half = importlib.import_module(f"cuvs.neighbors.{kind}"), half
        self.number_type = gpu.torch.uint32 if kind == "cagra" else gpu.torch.int64
        self.host_rows = functools.cache(lambda: rows.cpu().numpy())
        self.stored = rows.half() if half else rows
        self.bitsets = []
        resources()
        self.index = finished(self.module.build, self.module.IndexParams(**settings), self.stored)

    def searcher(self, queries, k: int, refine: int = 1, mask=None, **settings):
        from cuvs.neighbors import filters
        from cuvs.neighbors import refine as rerank

        stored, options = queries.half() if self.half else queries, {}
        found = outputs(len(queries), k * refine, self.number_type)
        if mask is not None:
            bits = np.packbits(np.pad(mask, (0, -len(mask) % 32)), bitorder="little")
            bits = gpu.torch.from_numpy(bits.view(np.uint32)).cuda()
            options["filter"] = filters.from_bitset(bits)
            self.bitsets.append(bits)  # a filter only points to its bits
        search = functools.partial(
            finished, self.module.search, self.module.SearchParams(**settings), self.index, stored
        )
        on_host = refine > 1 and (self.host_rows(), queries.cpu().numpy())

        def run():
            search(k * refine, **found, **options)
            rows = found["neighbors"]
            if on_host:
                return finished(rerank, *on_host, rows.cpu().numpy(), k)[1]
            return rows.view(gpu.torch.int32) if rows.dtype == gpu.torch.uint32 else rows

        return run
