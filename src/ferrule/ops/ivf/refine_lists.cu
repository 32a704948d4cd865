// Shortlists each query's rows of lowest cost, and refines them. One block per query.
#include "refine.cuh"
#include "select_lowest.cuh"

// Sets place(i) to the places in the lists of the `want` to `room` lowest costs, or of all there
// are, and returns how many. Thread i % blockDim.x may then read place(i) with no barrier.
template <class Place>
__device__ inline int shortlist(const float* costs, int capacity, const void* all_probes,
                                int probes_each, const int* starts, int want, int room,
                                Place place) {
  __shared__ int taken;
  if (threadIdx.x == 0) taken = 0;
  const Probe* probes = static_cast<const Probe*>(all_probes) + i64(blockIdx.x) * (probes_each + 1);
  Costs(costs, capacity, blockIdx.x, probes[probes_each].first_group)
      .lowest(want, room, [&](int slot) { place(atomicAdd(&taken, 1)) = slot; });
  for (int i = threadIdx.x; i < taken; i += blockDim.x) {
    int slot = place(i);
    auto starts_earlier = [&](int n) { return probes[n + 1].first_group <= slot / GROUP; };
    Probe probe = probes[count_while(probes_each - 1, starts_earlier)];
    place(i) = starts[probe.list] + (slot - probe.first_group * GROUP);
  }
  return taken;
}

// Shared memory holds a key and a span for each of `room` finalists.
extern "C" __global__ void __launch_bounds__(512, 2)
refine_lists(int metric, const double* queries, const void* values, const double* lengths,
             int width, const float* costs, int capacity, const void* probes, int probes_each,
             const int* starts, const Span* spans, const int* members, int want, int room, int k,
             i64* rows, double* distances) {
  extern __shared__ double keys[];
  Span* own = reinterpret_cast<Span*>(keys + room);
  Answer answer(metric, k, rows, distances);
  const double* query = queries + i64(blockIdx.x) * padded_width(width);
  int count = shortlist(costs, capacity, probes, probes_each, starts, want, room,
                        [&](int i) -> int& { return own[i].start; });
  if (isnan(query[0])) return;
  for (int i = threadIdx.x; i < count; i += blockDim.x)
    own[i] = spans ? spans[own[i].start] : Span{own[i].start, 1};
  auto distance_of = [&](int, i64 row) {
    const Element* vector = static_cast<const Element*>(values) + row * width;
    return exact_distance(metric, query, vector, width, lengths ? lengths[row] : 1);
  };
  refine_and_rank(metric, own, keys, count, members, distance_of, answer);
}

// Where the rows are on the host, this lists the ones to fetch, padded with -1.
extern "C" __global__ void __launch_bounds__(512)
shortlist_rows(const float* costs, int capacity, const void* probes, int probes_each,
               const int* starts, const int* members, int want, int* shortlists) {
  int* rows = shortlists + i64(blockIdx.x) * want;
  int count = shortlist(costs, capacity, probes, probes_each, starts, want, want,
                        [&](int i) -> int& { return rows[i]; });
  for (int i = threadIdx.x; i < want; i += blockDim.x) rows[i] = i < count ? members[rows[i]] : -1;
}

// `fetched` holds a vector for each entry of the shortlists.
extern "C" __global__ void __launch_bounds__(512, 2)
refine_fetched(int metric, const double* queries, const void* fetched, int width,
               const int* shortlists, const int* copies, int want, int k, i64* rows,
               double* distances) {
  extern __shared__ double keys[];
  Span* own = reinterpret_cast<Span*>(keys + want);
  Answer answer(metric, k, rows, distances);
  const double* query = queries + i64(blockIdx.x) * padded_width(width);
  i64 first = i64(blockIdx.x) * want;
  int count = isnan(query[0]) ? 0 : want;
  while (count > 0 && shortlists[first + count - 1] < 0) --count;
  for (int i = threadIdx.x; i < count; i += blockDim.x) own[i] = {i, 1};
  auto distance_of = [&](int i, i64) {
    i64 copy = copies ? copies[first + i] : first + i;
    const Element* vector = static_cast<const Element*>(fetched) + copy * width;
    double length = normalises(metric) ? sqrt(squared_length(vector, width)) : 1;
    return exact_distance(metric, query, vector, width, length);
  };
  refine_and_rank(metric, own, keys, count, shortlists + first, distance_of, answer);
}
