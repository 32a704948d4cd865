// The float64 side of assignment: labels the ambiguous points, and finds what each point costs.
#include "layout.cuh"
#include "subwarp.cuh"

constexpr int THREADS = 256;
constexpr int SUBWARPS = THREADS / LANES;
constexpr int SUBWARP_LIMIT = 12;  // with more candidates, the whole block shares a point

struct Choice {
  double cost;
  int cluster;

  __device__ void consider(const Choice& other) {
    if (other.cost < cost || (other.cost == cost && other.cluster < cluster)) *this = other;
  }
};

struct Costs {
  int metric;
  const void* values;
  int width;
  const double *lengths, *centroids;

  __device__ double operator()(i64 point, i64 cluster) const {
    return exact_distance(metric, centroids + cluster * padded_width(width),
                          static_cast<const Element*>(values) + point * width, width,
                          lengths ? lengths[point] : 1);
  }
};

__device__ inline int groups_of(const Shortlist& shortlist, int clusters) {
  return shortlist.groups == ALL_GROUPS ? (clusters + GROUP - 1) / GROUP : shortlist.groups;
}

__device__ inline int candidates_of(const Shortlist& shortlist, int clusters) {
  return __popc(shortlist.columns) * groups_of(shortlist, clusters);
}

// The best of every `parts`-th candidate, from the one numbered `part`. The subwarps of a warp
// diverge while they look for their candidates, and compute the distances in step.
__device__ inline Choice best_of(const Costs& costs, int point, const Shortlist* shortlists,
                                 int clusters, int part, int parts) {
  Choice best{infinity(), clusters};
  for (int next = part;; next += parts) {
    int lane = 0, index = next;
    for (; lane < 4; ++lane) {
      int own = candidates_of(shortlists[lane], clusters);
      if (index < own) break;
      index -= own;
    }
    if (lane == 4) return best;
    Shortlist shortlist = shortlists[lane];
    int columns = shortlist.columns, group = index / __popc(columns);
    for (int skip = index % __popc(columns); skip > 0; --skip) columns &= columns - 1;
    if (shortlist.groups != ALL_GROUPS) group = group == 0 ? shortlist.first : shortlist.second;
    int cluster = cluster_at(group, lane, __ffs(columns) - 1);
    if (cluster < clusters) best.consider({costs(point, cluster), cluster});
  }
}

// A block looks at `span` points, at most twice its threads.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
refine_labels(int metric, const void* values, int width, const int* rows, int count,
              const double* lengths, const double* centroids, int clusters,
              const void* all_shortlists, int span, int* labels) {
  // Points for one subwarp fill the lists from the front, and those for the block from the back.
  constexpr int ROOM = 2 * THREADS;
  __shared__ int points[ROOM], light, heavy;
  __shared__ Shortlist shortlists[ROOM][4];
  __shared__ Choice choices[SUBWARPS];
  if (threadIdx.x == 0) light = heavy = 0;
  __syncthreads();
  int end = min(count, int(blockIdx.x + 1) * span);
  for (int point = blockIdx.x * span + threadIdx.x; point < end; point += THREADS) {
    if (labels[point] != AMBIGUOUS) continue;
    Shortlist own[4];
    int candidates = 0;
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) {
      own[lane] = static_cast<const Shortlist*>(all_shortlists)[4 * i64(point) + lane];
      candidates += candidates_of(own[lane], clusters);
    }
    int at = candidates <= SUBWARP_LIMIT ? atomicAdd(&light, 1) : ROOM - 1 - atomicAdd(&heavy, 1);
    points[at] = point;
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) shortlists[at][lane] = own[lane];
  }
  __syncthreads();

  Costs costs{metric, values, width, lengths, centroids};
  auto row_at = [&](int at) { return rows ? rows[points[at]] : points[at]; };
  int subwarp = threadIdx.x / LANES;
  for (int at = subwarp; at < light; at += SUBWARPS) {
    Choice best = best_of(costs, row_at(at), shortlists[at], clusters, 0, 1);
    if (subwarp_lane() == 0) labels[points[at]] = best.cluster;
  }
  for (int at = ROOM - heavy; at < ROOM; ++at) {
    Choice best = best_of(costs, row_at(at), shortlists[at], clusters, subwarp, SUBWARPS);
    __syncthreads();
    if (subwarp_lane() == 0) choices[subwarp] = best;
    __syncthreads();
    if (threadIdx.x > 0) continue;
    for (int other = 1; other < SUBWARPS; ++other) best.consider(choices[other]);
    labels[points[at]] = best.cluster;
  }
}

// Adds up the candidates of a sample of the points, spread by steps of the golden ratio.
extern "C" __global__ void count_candidates(const int* labels, const void* shortlists, int count,
                                            int samples, int clusters, u64* total) {
  unsigned sample = blockIdx.x * blockDim.x + threadIdx.x;
  i64 point = u64(sample * 2654435769u) * count >> 32;
  if (sample >= samples || labels[point] != AMBIGUOUS) return;
  const Shortlist* own = static_cast<const Shortlist*>(shortlists) + 4 * point;
  u64 candidates = 0;
  for (int lane = 0; lane < 4; ++lane) candidates += candidates_of(own[lane], clusters);
  atomicAdd(total, candidates);
}

extern "C" __global__ void restore_order(const int* labels, const int* rows, int count,
                                         int* by_row) {
  int point = blockIdx.x * blockDim.x + threadIdx.x;
  if (point < count) by_row[rows[point]] = labels[point];
}

// A block finds one cost per thread, and adds them up as `subtotals` in points.py does.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
point_costs(int metric, const void* values, int width, int count, const double* lengths,
            const double* centroids, const int* labels, double* all_costs, double* subtotals) {
  __shared__ double own[THREADS];
  __shared__ int clusters[THREADS];
  int first = blockIdx.x * THREADS, point = first + threadIdx.x;
  clusters[threadIdx.x] = point < count ? labels[point] : INVALID;
  __syncthreads();
  Costs costs{metric, values, width, lengths, centroids};
  for (int at = threadIdx.x / LANES; at < THREADS; at += SUBWARPS) {
    double cost = clusters[at] == INVALID ? 0 : costs(first + at, clusters[at]);
    if (subwarp_lane() == 0) own[at] = cost;
  }
  __syncthreads();
  if (point < count) all_costs[point] = own[threadIdx.x];
  for (int half = THREADS / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) own[threadIdx.x] += own[threadIdx.x + half];
    __syncthreads();
  }
  if (threadIdx.x == 0) subtotals[blockIdx.x] = own[0];
}
