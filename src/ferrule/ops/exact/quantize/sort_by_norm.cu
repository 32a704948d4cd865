// Validates the rows, and counting-sorts them roughly by norm. No answer depends on the order.
#include "reduce.cuh"
#include "subwarp.cuh"

// 1,024 buckets to each doubling of the squared norm, which `scale` has brought to about 1.
constexpr int BUCKETS = 32 * 1024;

__device__ inline int bucket_of(float squared) {
  int steps = (__float_as_int(squared) - __float_as_int(1.0f)) >> 13;
  return min(max(steps + BUCKETS / 2, 0), BUCKETS - 1);
}

// One subwarp per row. `places` gets its bucket and its rank there. Invalid rows get bucket -1, and
// are counted in sizes[BUCKETS].
extern "C" __global__ void __launch_bounds__(256, 4)
bucket_by_norm(int metric, const void* values, int width, const int* rows, int count,
               const double* centre, const double* chosen_scale, double* lengths, float* peaks,
               int* places, int* sizes) {
  i64 index = subwarp_index();
  if (index >= count) return;
  i64 number = rows ? rows[index] : index;
  const Element* row = static_cast<const Element*>(values) + number * width;
  double squared = normalises(metric) ? squared_length(row, width) : 0;
  Normaliser normalise(normalises(metric), normalises(metric) ? sqrt(squared) : 1);
  double stored = 0, scale = *chosen_scale;
  float centred = 0, peak = 0;
  for_each_quad(row, width, [&](int at, Quad<double> quad) {
    if (!normalises(metric)) stored = add_squares(stored, quad);
    Quad<double> x = normalise(quad), c = quad_at(centre, at);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      float y = float((x.at[j] - c.at[j]) * scale);
      centred = fmaf(y, y, centred);
      peak = fmaxf(peak, fabsf(y));
    }
  });
  if (!normalises(metric)) squared = subwarp_sum(stored);
  centred = subwarp_sum(centred);
  peak = subwarp_max(peak);
  if (subwarp_lane() > 0) return;
  bool valid = is_valid(metric, squared);
  int bucket = valid ? bucket_of(centred) : BUCKETS;
  if (normalises(metric)) lengths[number] = normalise.length;
  peaks[index] = peak;
  places[2 * index] = valid ? bucket : -1;
  places[2 * index + 1] = atomicAdd(&sizes[bucket], 1);
}

// One block of 1,024 threads turns the buckets' sizes into their first positions.
extern "C" __global__ void __launch_bounds__(1024) sizes_to_starts(int* sizes) {
  __shared__ int warp_totals[32];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32, total = 0, starts[32];
  int* own = sizes + warp * 1024 + lane;
#pragma unroll
  for (int i = 0; i < 32; ++i) starts[i] = own[32 * i];
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    int through = warp_prefix_sum(starts[i]);
    starts[i] = total + through - starts[i];
    total += __shfl_sync(WHOLE_WARP, through, 31);
  }
  if (lane == 0) warp_totals[warp] = total;
  __syncthreads();
  int before = __shfl_sync(WHOLE_WARP, warp_prefix_sum(warp_totals[lane]), warp) - total;
#pragma unroll
  for (int i = 0; i < 32; ++i) own[32 * i] = before + starts[i];
}

extern "C" __global__ void place_in_order(const int* places, const int* starts, int count,
                                          int* order) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count && places[2 * index] >= 0)
    order[starts[places[2 * index]] + places[2 * index + 1]] = index;
}
