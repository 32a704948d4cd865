// Chooses each query's lists, and then turns that around into each list's queries.
#include "groups.cuh"
#include "select_lowest.cuh"

// Visits the set bits in this thread's share of a bitmap. Lower threads have lower bits.
template <class Visitor>
__device__ inline void each_own_bit(const unsigned* bitmap, int words, Visitor visit) {
  int bytes = 4 * words, share = (bytes + blockDim.x - 1) / blockDim.x, first = threadIdx.x * share;
  for (int i = first; i < min(first + share, bytes); ++i)
    for (unsigned left = reinterpret_cast<const u8*>(bitmap)[i]; left; left &= left - 1)
      visit(8 * i + __ffs(left) - 1);
}

// One block per query. Probes come in the order of their lists. `visitors` may be null.
extern "C" __global__ void __launch_bounds__(512, 3)
select_probes(const float* costs, int capacity, const int* starts, int lists, int count,
              void* all_probes, int* visitors) {
  extern __shared__ unsigned chosen[];  // a bit for each list
  int words = groups_for(lists);
  for (int i = threadIdx.x; i < words; i += blockDim.x) chosen[i] = 0;
  Costs(costs, capacity, blockIdx.x, words).lowest(count, count, [&](int list) {
    atomicOr(&chosen[list / 32], 1u << list % 32);
  });

  int own_lists = 0, own_groups = 0, all_lists, all_groups;
  auto groups_of = [&](int list) { return groups_for(starts[list + 1] - starts[list]); };
  each_own_bit(chosen, words, [&](int list) { ++own_lists, own_groups += groups_of(list); });
  int place = sum_before(own_lists, all_lists), group = sum_before(own_groups, all_groups);
  Probe* probes = static_cast<Probe*>(all_probes) + i64(blockIdx.x) * (count + 1);
  each_own_bit(chosen, words, [&](int list) {
    probes[place++] = Probe{list, group, visitors ? atomicAdd(&visitors[list], 1) : 0};
    group += groups_of(list);
  });
  for (int i = all_lists + threadIdx.x; i <= count; i += blockDim.x)
    probes[i] = Probe{-1, all_groups, 0};
}

// One block. Gives each list its first place among the ordered probes, and its first visit.
extern "C" __global__ void __launch_bounds__(1024, 1)
schedule_visits(const int* visitors, int lists, int tile, int* firsts) {
  int share = (lists + blockDim.x - 1) / blockDim.x;
  int begin = threadIdx.x * share, end = min(begin + share, lists), places = 0, visits = 0, total;
  for (int list = begin; list < end; ++list)
    places += visitors[list], visits += (visitors[list] + tile - 1) / tile;
  places = sum_before(places, total), visits = sum_before(visits, total);
  for (int list = begin; list < end; ++list) {
    firsts[2 * list] = places, firsts[2 * list + 1] = visits;
    places += visitors[list], visits += (visitors[list] + tile - 1) / tile;
  }
}

// One thread per probe. `visits` starts as zeros, so those that are not needed have no visitors.
extern "C" __global__ void invert_probes(const void* probes, int count, const int* visitors,
                                         const int* firsts, int tile, int* ordered, void* visits) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  Probe probe = static_cast<const Probe*>(probes)[index];
  if (probe.list < 0) return;
  int place = firsts[2 * probe.list] + probe.rank;
  ordered[place] = index;
  if (probe.rank % tile == 0)
    static_cast<Visit*>(visits)[firsts[2 * probe.list + 1] + probe.rank / tile] =
        Visit{probe.list, place, min(tile, visitors[probe.list] - probe.rank)};
}

// One thread per group of identical rows. Gives an infinite cost to those with no allowed row.
// Any `spans` are filtered already.
extern "C" __global__ void mask_terms(const void* terms, int count, const Span* spans,
                                      const int* members, const u8* allowed, void* masked) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  bool passes = spans ? spans[index].count > 0 : allowed[members[index]];
  static_cast<CodeTerms*>(masked)[index] =
      passes ? static_cast<const CodeTerms*>(terms)[index] : CodeTerms{infinity(), 0};
}
