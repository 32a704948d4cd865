// Turns each node's nearest neighbours into the edges of a navigable graph. See prune.py.
#include "ptx_common.cuh"

constexpr int MOST_NEAR = 256;
constexpr u64 NO_CLAIM = ~0ull;

__device__ inline i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// Copies the neighbours that were found for the rows `slots` into `near`, as nodes.
extern "C" __global__ void rows_to_nodes(const i64* found, const int* slots, int count, int k,
                                         const int* node_of, int first_row, int* near) {
  i64 index = thread_index();
  if (index >= i64(count) * k) return;
  i64 slot = slots[index / k], rank = index % k;
  near[i64(node_of[first_row + slot]) * k + rank] = node_of[found[slot * k + rank]];
}

// One block per node. Keeps the `kept` neighbours that have the fewest detours, in that order.
extern "C" __global__ void prune(const int* near, int k, int kept, int* forward) {
  __shared__ int own[MOST_NEAR], detours[MOST_NEAR];
  i64 node = blockIdx.x;
  for (int i = threadIdx.x; i < k; i += blockDim.x) own[i] = near[node * k + i], detours[i] = 0;
  __syncthreads();
  for (int pair = threadIdx.x; pair < k * k; pair += blockDim.x) {
    int first_hop = pair / k, second_hop = pair % k;
    int end = near[i64(own[first_hop]) * k + second_hop], direct = 0;
    for (int i = first_hop + 1; i < k; ++i) direct = own[i] == end ? i : direct;
    if (direct > second_hop) atomicAdd(detours + direct, 1);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < k; i += blockDim.x) {
    int place = 0;
    for (int other = 0; other < k; ++other)
      place += detours[other] < detours[i] || (detours[other] == detours[i] && other < i);
    if (place < kept) forward[node * kept + place] = own[i];
  }
}

extern "C" __global__ void clear_claims(u64* claims, i64 count) {
  if (thread_index() < count) claims[thread_index()] = NO_CLAIM;
}

// One thread per forward edge, which claims one of its target's `room` places for the way back.
// Each claim pushes the higher ones along, so the lowest remain whatever the order of arrival.
extern "C" __global__ void claim_reverse(const int* forward, int nodes, int kept, int fixed,
                                         int room, u64* claims) {
  i64 rank = thread_index() / nodes, source = thread_index() % nodes;
  if (rank >= kept) return;
  i64 target = forward[source * kept + rank];
  u64 claim = u64(rank) << 32 | source, *places = claims + target * room;
  if (claim > *static_cast<volatile u64*>(places + room - 1)) return;
  for (int i = 0; i < fixed; ++i)
    if (forward[target * kept + i] == source) return;
  for (int i = 0; i < room && claim != NO_CLAIM; ++i)
    claim = max(claim, atomicMin(places + i, claim));
}

// One thread per node: its `fixed` best forward edges, its reverse edges, then more forward ones.
extern "C" __global__ void join_edges(const int* forward, const u64* claims, int nodes, int kept,
                                      int fixed, int degree, int* edges) {
  i64 node = thread_index();
  if (node >= nodes) return;
  int room = degree - fixed, count = 0;
  forward += node * kept, claims += node * room, edges += node * degree;
  for (; count < fixed; ++count) edges[count] = forward[count];
  for (int i = 0; i < room && claims[i] != NO_CLAIM; ++i) edges[count++] = unsigned(claims[i]);
  for (int i = fixed; i < kept && count < degree; ++i) {
    bool known = false;
    for (int j = 0; j < room; ++j) known |= int(claims[j]) == forward[i];
    if (!known) edges[count++] = forward[i];
  }
  for (; count < degree; ++count) edges[count] = -1;
}

// One step of a breadth-first search: nodes at `depth` give the next depth to those that have none.
extern "C" __global__ void spread_depths(const int* edges, int nodes, int degree, int depth,
                                         int* depths, int* grew) {
  i64 node = thread_index();
  if (node >= nodes || depths[node] != depth) return;
  for (int i = 0; i < degree; ++i) {
    int next = edges[node * degree + i];
    if (next >= 0 && depths[next] == 0) depths[next] = depth + 1, *grew = 1;
  }
}
