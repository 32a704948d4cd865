// Exact sums of each cluster's points, and their means. exact_sums.py describes the limbs.
#include "reduce.cuh"
#include "subwarp.cuh"

constexpr int THREADS = 256;

// Moves each point whose label changed from one cluster's sums to another's. `sizes` ends in the
// count of such points. A warp takes a point, so that its atomics fall on consecutive words.
extern "C" __global__ void __launch_bounds__(THREADS)
move_points(const void* values, int width, int count, const double* lengths, const int* before,
            const int* after, int clusters, double scale, double radix, int limbs, int span,
            i64* all_sums, i64* all_sizes) {
  __shared__ int points[THREADS], sources[THREADS], targets[THREADS], moved;
  u64 *sums = reinterpret_cast<u64*>(all_sums), *sizes = reinterpret_cast<u64*>(all_sizes);
  if (threadIdx.x == 0) moved = 0;
  __syncthreads();
  int own = blockIdx.x * span + threadIdx.x;
  if (threadIdx.x < span && own < count) {
    int source = before ? before[own] : -1, target = after[own];
    if (source != target) {
      int at = atomicAdd(&moved, 1);
      points[at] = own, sources[at] = source, targets[at] = target;
      atomicAdd(&sizes[target], u64(1));
      if (source >= 0) atomicAdd(&sizes[source], u64(-1));
    }
  }
  __syncthreads();
  if (threadIdx.x == 0 && moved) atomicAdd(&sizes[clusters], u64(moved));

  for (int at = threadIdx.x / 32; at < moved; at += THREADS / 32) {
    const Element* point = static_cast<const Element*>(values) + i64(points[at]) * width;
    Normaliser normalise(lengths != nullptr, lengths ? lengths[points[at]] : 1);
    i64 source = sources[at], target = targets[at];
    for (int first = threadIdx.x % 32; first < width; first += 128) {
      Element stored[4] = {};
      Quad<double> quad;
#pragma unroll
      for (int j = 0; j < 4; ++j)
        if (first + 32 * j < width) stored[j] = point[first + 32 * j];
#pragma unroll
      for (int j = 0; j < 4; ++j) quad.at[j] = double(stored[j]);
      quad = normalise(quad);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        double rest = quad.at[j] * scale;
        u64* column = sums + first + 32 * j;
#pragma unroll 1
        for (int limb = 0; limb < limbs && rest != 0; ++limb, column += i64(clusters) * width) {
          // Adding 1.5 * 2^52 rounds to an integer and leaves it in the low bits.
          double shifted = __dadd_rn(rest, 0x1.8p52);
          u64 digit = __double_as_longlong(shifted) - __double_as_longlong(0x1.8p52);
          rest = (rest - __dadd_rn(shifted, -0x1.8p52)) * radix;
          if (digit == 0) continue;
          atomicAdd(column + target * width, digit);
          if (source >= 0) atomicAdd(column + source * width, -digit);
        }
      }
    }
  }
}

// A sum to twice float64's precision.
struct LongSum {
  double high = 0, low = 0;

  __device__ void add(double term) {
    double sum = __dadd_rn(high, term), taken = __dadd_rn(sum, -high);
    low += __dadd_rn(high, -__dadd_rn(sum, -taken)) + __dadd_rn(term, -taken);
    high = sum;
  }

  // The mean of identical values is exactly that value.
  __device__ double over(double size) const {
    double guess = (high + low) / size;
    return guess + (fma(-guess, size, high) + low) / size;
  }
};

// One warp per cluster. A cluster with no mean, or under cosine no direction, keeps its centroid.
// `stats` has the rows that ClusterStats in __init__.py names, and then the count of moved points.
extern "C" __global__ void __launch_bounds__(128)
find_means(int metric, const i64* sums, i64* sizes, int clusters, int width, double scale,
           double radix, int limbs, const double* anchor, const double* centroids, double* means,
           double* stats) {
  i64 cluster = blockIdx.x * 4 + threadIdx.x / 32;
  if (cluster >= clusters) return;
  int lane = threadIdx.x % 32, padded = padded_width(width);
  const double* centroid = centroids + cluster * padded;
  double* own = means + cluster * padded;
  double size = sizes[cluster], squared = 0, to_anchor = 0, to_centroid = 0;
  double unit = 1 / scale, shrink = 1 / radix;
#pragma unroll 4
  for (int column = lane; column < padded; column += 32) {
    LongSum sum;
    double weight = 1;
    for (int limb = 0; limb < limbs && column < width; ++limb, weight *= shrink) {
      i64 digits = sums[(i64(limb) * clusters + cluster) * width + column], low = digits & 0x7ff;
      sum.add(double(digits - low) * weight);
      sum.add(double(low) * weight);
    }
    double mean = own[column] = size > 0 ? sum.over(size) * unit : 0;
    squared += mean * mean;
    to_anchor += (mean - anchor[column]) * (mean - anchor[column]);
    to_centroid += (mean - centroid[column]) * (mean - centroid[column]);
  }
  auto add = [](double a, double b) { return a + b; };
  squared = warp_reduce(squared, add);
  to_anchor = warp_reduce(to_anchor, add);
  to_centroid = warp_reduce(to_centroid, add);
  bool keeps = size == 0 || !is_valid(metric, squared);
  if (keeps || normalises(metric))
    for (int column = lane; column < padded; column += 32)
      own[column] = keeps ? centroid[column] : own[column] / sqrt(squared);
  if (lane > 0) return;
  stats[cluster] = size, stats[clusters + cluster] = squared;
  stats[2 * clusters + cluster] = to_anchor, stats[3 * clusters + cluster] = to_centroid;
  if (cluster == 0) stats[4 * clusters] = sizes[clusters], sizes[clusters] = 0;
}
