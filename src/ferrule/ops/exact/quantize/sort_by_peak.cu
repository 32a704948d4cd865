// Sorts short runs of rows by their largest element. No answer depends on the order.
//
// A tile's rows share one multiplier, which its largest element sets. Where they have like peaks,
// most tiles get a finer step and a smaller error.
#include "tiles.cuh"

struct Item {
  int peak, index;  // a peak is not negative, so its bits order as it does

  __device__ bool operator<(const Item& other) const { return peak < other.peak; }
};

#include "sort.cuh"

constexpr int MOST_TILES = 8;

// One block per run of `tiles` tiles. The last `invalid` of the `count` places hold no row.
extern "C" __global__ void __launch_bounds__(1024)
sort_by_peak(const float* peaks, int count, const int* invalid, int tiles, int* order) {
  __shared__ Item items[MOST_TILES * TILE_ROWS];
  int size = tiles * TILE_ROWS;
  if (i64(blockIdx.x + 1) * size > count - *invalid) return;
  int* run = order + i64(blockIdx.x) * size;
  for (int i = threadIdx.x; i < size; i += blockDim.x)
    items[i] = Item{__float_as_int(peaks[run[i]]), run[i]};
  __syncthreads();
  sort(items, size);
  // A stage of the scan samples every n-th tile, which must not always be the same one of a run.
  int turn = (blockIdx.x * 2654435769u >> 16) % tiles * TILE_ROWS;
  for (int i = threadIdx.x; i < size; i += blockDim.x) run[i] = items[(i + turn) % size].index;
}
