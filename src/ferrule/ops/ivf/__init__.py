"""Inverted files: rows in lists around centroids, of which a query visits only the nearest."""

from ferrule.ops.common.dispatch import dispatch, for_device
from ferrule.ops.ivf import cpu, gpu
from ferrule.ops.ivf.plan import DeviceSizes
from ferrule.runtime import Stream

# `values`, or only its `rows`, as float32 in an index's space.
to_space = dispatch(cpu=cpu.to_space, gpu=gpu.to_space)
# Turns placed rows into the directions from their centroids, and writes the distances.
to_directions = dispatch(cpu=cpu.to_directions, gpu=gpu.to_directions)
# Writes the terms of directions, and without a codebook their codes too: see encode_residuals.cu.
encode = dispatch(cpu=cpu.encode, gpu=gpu.encode)
# The centroids in the form that the device scans, if that is not float32.
encode_centroids = dispatch(cpu=cpu.encode_centroids, gpu=gpu.encode_centroids)
# The best `k` of `values` that `allowed` passes, among each query's `probes` nearest lists.
search = dispatch(cpu=cpu.search, gpu=gpu.search)


def sizes(stream: Stream) -> DeviceSizes:
    return for_device(stream, cpu=cpu.SIZES, gpu=gpu.SIZES)
