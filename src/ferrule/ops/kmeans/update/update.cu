// Exact sums of each cluster's points, and their means. exact_sums.py describes the limbs.
#include "reduce.cuh"
#include "subwarp.cuh"

constexpr int THREADS = 256;
constexpr int HELD_LIMBS = 2;  // a value seldom has more digits

// One thread per point. Begins a counting sort by label, as bucket_by_norm does by norm.
extern "C" __global__ void bucket_by_label(const int* labels, int count, int clusters, int buckets,
                                           int* places, int* sizes) {
  int point = blockIdx.x * blockDim.x + threadIdx.x;
  if (point >= count) return;
  // Where there are buckets to spare, a label has several, or too many would wait for one counter.
  unsigned spread = max(1, buckets / clusters);
  int bucket = (labels[point] * spread + blockIdx.x % spread) % buckets;
  places[2 * point] = bucket, places[2 * point + 1] = atomicAdd(&sizes[bucket], 1);
}

// A lane's four columns of the sums. What it adds to one cluster in a row takes one atomic.
struct Columns {
  u64* sums;
  i64 limb_size;
  int width, limbs;
  double radix;
  i64 target = -1;
  u64 held[HELD_LIMBS][4] = {};

  // Takes the next digit off `rest`. Adding 1.5 * 2^52 leaves a rounded value in the low bits.
  __device__ u64 next_digit(double& rest) const {
    double shifted = __dadd_rn(rest, 0x1.8p52);
    rest = (rest - __dadd_rn(shifted, -0x1.8p52)) * radix;
    return __double_as_longlong(shifted) - __double_as_longlong(0x1.8p52);
  }

  __device__ void add(int limb, i64 cluster, int j, u64 digit) const {
    if (digit != 0 && cluster >= 0)
      atomicAdd(sums + limb * limb_size + cluster * width + 32 * j, digit);
  }

  __device__ void turn_to(i64 cluster) {
    if (cluster == target) return;
#pragma unroll
    for (int i = 0; i < 4 * HELD_LIMBS; ++i) {
      add(i / 4, target, i % 4, held[i / 4][i % 4]);
      held[i / 4][i % 4] = 0;
    }
    target = cluster;
  }

  __device__ void move_from(i64 source, int j, double rest) {
#pragma unroll
    for (int limb = 0; limb < HELD_LIMBS; ++limb) {
      if (limb >= limbs || rest == 0) return;
      u64 digit = next_digit(rest);
      held[limb][j] += digit;
      add(limb, source, j, -digit);
    }
#pragma unroll 1
    for (int limb = HELD_LIMBS; limb < limbs && rest != 0; ++limb) {
      u64 digit = next_digit(rest);
      add(limb, target, j, digit);
      add(limb, source, j, -digit);
    }
  }
};

// Moves each point whose label changed from one cluster's sums to another's. `sizes` ends in the
// count of such points. A warp takes a point, so that its atomics fall on consecutive words. An
// `order` by the new label saves most of them.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
move_points(const void* values, int width, int count, const double* lengths, const int* order,
            const int* before, const int* after, int clusters, double scale, double radix,
            int limbs, int span, i64* all_sums, i64* all_sizes) {
  __shared__ int points[THREADS], sources[THREADS], targets[THREADS], moved;
  u64 *sums = reinterpret_cast<u64*>(all_sums), *sizes = reinterpret_cast<u64*>(all_sizes);
  if (threadIdx.x == 0) moved = 0;
  __syncthreads();
  int place = blockIdx.x * span + threadIdx.x, lane = threadIdx.x % 32;
  if (threadIdx.x < span && place < count) {
    int own = order ? order[place] : place, source = before ? before[own] : -1, target = after[own];
    if (source != target) {
      int at = atomicAdd(&moved, 1);
      points[at] = own, sources[at] = source, targets[at] = target;
      unsigned alike = __match_any_sync(__activemask(), target);
      if (lane == __ffs(alike) - 1) atomicAdd(&sizes[target], u64(__popc(alike)));
      if (source >= 0) atomicAdd(&sizes[source], u64(-1));
    }
  }
  __syncthreads();
  if (threadIdx.x == 0 && moved) atomicAdd(&sizes[clusters], u64(moved));

  int share = (moved + THREADS / 32 - 1) / (THREADS / 32);
  int begin = threadIdx.x / 32 * share, end = min(begin + share, moved);
  const Element* rows = static_cast<const Element*>(values);
  for (int first = lane; first < width; first += 128) {
    Columns columns{sums + first, i64(clusters) * width, width, limbs, radix};
    auto load = [&](int at) {
      Quad<Element> stored = {};
#pragma unroll
      for (int j = 0; j < 4; ++j)
        if (at < end && first + 32 * j < width)
          stored.at[j] = rows[i64(points[at]) * width + first + 32 * j];
      return stored;
    };
    Quad<Element> next = load(begin);
    for (int at = begin; at < end; ++at) {
      Quad<double> quad;
#pragma unroll
      for (int j = 0; j < 4; ++j) quad.at[j] = double(next.at[j]);
      next = load(at + 1);
      quad = Normaliser(lengths != nullptr, lengths ? lengths[points[at]] : 1)(quad);
      columns.turn_to(targets[at]);
#pragma unroll
      for (int j = 0; j < 4; ++j) columns.move_from(sources[at], j, quad.at[j] * scale);
    }
    columns.turn_to(-1);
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
