// Chooses where each walk starts: the best node of each of SEEDS slices of the entry nodes.
//
// A warp multiplies 64 queries with one slice on tensor cores. The order of a dot product's terms
// is free, so each lane takes its fragments as 16 consecutive bytes, straight from the cache.
#include "ptx_mma.cuh"
#include "walker.cuh"

constexpr int QUERY_GROUPS = 8, ENTRY_GROUPS = 4;  // of eight vectors each
constexpr int WARPS = 4;

extern "C" __global__ void __launch_bounds__(32 * WARPS)
choose_seeds(const void* entry_codes, const NodeTerms* terms, const int* nodes, int entries,
             Walker* walkers, int queries) {
  const uint4* codes = static_cast<const uint4*>(entry_codes);
  int line = threadIdx.x % 32 / 4, part = threadIdx.x % 4;
  int slice = blockIdx.x % (SEEDS / WARPS) * WARPS + threadIdx.x / 32;
  int first_query = blockIdx.x / (SEEDS / WARPS) * 8 * QUERY_GROUPS + line;
  int size = (entries + SEEDS - 1) / SEEDS, stop = min(entries, (slice + 1) * size);
  auto walker = [&](int group) -> Walker& {
    return walkers[min(first_query + 8 * group, queries - 1)];
  };

  float steps[QUERY_GROUPS], least[QUERY_GROUPS];
  int best[QUERY_GROUPS];
#pragma unroll
  for (int q = 0; q < QUERY_GROUPS; ++q)
    steps[q] = walker(q).step, least[q] = infinity(), best[q] = -1;

  for (int first = slice * size; first < stop; first += 8 * ENTRY_GROUPS) {
    int sums[QUERY_GROUPS / 2][ENTRY_GROUPS][4] = {};
#pragma unroll 2
    for (int step = 0; step < PIECES / 4; ++step) {
      uint4 entry[ENTRY_GROUPS];
#pragma unroll
      for (int e = 0; e < ENTRY_GROUPS; ++e)
        entry[e] = codes[i64(min(first + 8 * e + line, stop - 1)) * PIECES + 4 * step + part];
#pragma unroll
      for (int q = 0; q < QUERY_GROUPS; q += 2) {
        uint4 upper = walker(q).codes[4 * step + part];
        uint4 lower = walker(q + 1).codes[4 * step + part];
        unsigned front[4] = {upper.x, lower.x, upper.y, lower.y};
        unsigned back[4] = {upper.z, lower.z, upper.w, lower.w};
#pragma unroll
        for (int e = 0; e < ENTRY_GROUPS; ++e) {
          warp_product(sums[q / 2][e], front, entry[e].x, entry[e].y);
          warp_product(sums[q / 2][e], back, entry[e].z, entry[e].w);
        }
      }
    }
#pragma unroll
    for (int column = 0; column < 2 * ENTRY_GROUPS; ++column) {
      int entry = min(first + column / 2 * 8 + 2 * part + column % 2, stop - 1);
      NodeTerms own = terms[entry];
#pragma unroll
      for (int q = 0; q < QUERY_GROUPS; ++q) {
        float cost = cost_of(sums[q / 2][column / 2][q % 2 * 2 + column % 2], own, steps[q]);
        if (cost < least[q]) least[q] = cost, best[q] = entry;
      }
    }
  }

  Key keys[QUERY_GROUPS];
#pragma unroll
  for (int q = 0; q < QUERY_GROUPS; ++q)
    keys[q] = best[q] < 0 ? NO_KEY : key_of(least[q], nodes[best[q]]);
#pragma unroll
  for (int q = 0; q < QUERY_GROUPS; ++q) {
    Key key = min(keys[q], __shfl_xor_sync(WHOLE_WARP, keys[q], 1));
    key = min(key, __shfl_xor_sync(WHOLE_WARP, key, 2));
    if (part == 0 && first_query + 8 * q < queries) walker(q).seeds[slice] = key;
  }
}
