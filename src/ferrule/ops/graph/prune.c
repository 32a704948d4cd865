// Chooses a node's edges from its nearest neighbours. See prune.py.
#include "base.h"

enum { MOST_NEAR = 256 };

// `rank_of` has a zero for each node, and is left so.
static void count_detours(const i32* near, int k, const i32* own, u8* rank_of, int* detours) {
  for (int rank = 0; rank < k; ++rank) {
    rank_of[own[rank]] = rank, detours[rank] = 0;
    prefetch(near + (i64)own[rank] * k, k * sizeof(i32));
  }
  for (int first_hop = 0; first_hop < k; ++first_hop)
    for (int second_hop = 0; second_hop < k; ++second_hop) {
      int direct = rank_of[near[(i64)own[first_hop] * k + second_hop]];
      // Detours that do not count go to spare places, which is quicker than a branch.
      ++detours[direct > MAX(first_hop, second_hop) ? direct : MOST_NEAR + second_hop];
    }
  for (int rank = 0; rank < k; ++rank) rank_of[own[rank]] = 0;
}

// Each node from `first` to `stop` keeps the neighbours with the fewest detours, in that order.
EXPORT void prune(const i32* near, int k, i64 first, i64 stop, int kept, u8* rank_of,
                  i32* forward) {
  int detours[2 * MOST_NEAR] = {};
  for (i64 node = first; node < stop; ++node) {
    count_detours(near, k, near + node * k, rank_of, detours);
    for (int i = 0; i < k; ++i) {
      int place = 0;
      for (int other = 0; other < k; ++other) place += detours[other] < detours[i] + (other < i);
      if (place < kept) forward[node * kept + place] = near[node * k + i];
    }
  }
}

INLINE bool contains(const i32* nodes, int count, i32 node) {
  int found = 0;
  for (int i = 0; i < count; ++i) found |= nodes[i] == node;
  return found;
}

// `targets` has each node's forward edge of one rank. Those from `first` to `stop` get an edge
// back, if they have room and it is not among their `fixed` ones. `counts` are their edges so far.
EXPORT void claim_reverse(const i32* targets, i32 nodes, i32 first, i32 stop, int fixed, int degree,
                          u8* counts, i32* edges) {
  for (i32 source = 0; source < nodes; ++source) {
    i64 target = targets[source];
    if ((u64)(target - first) >= (u64)(stop - first) || counts[target] == degree) continue;
    i32* own = edges + target * degree;
    if (!contains(own, fixed, source)) own[counts[target]++] = source;
  }
}

// Fills up the nodes from `first` to `stop` with more forward edges, and then with -1.
EXPORT void join_edges(const i32* forward, int kept, i64 first, i64 stop, int fixed, int degree,
                       const u8* counts, i32* edges) {
  for (i64 node = first; node < stop; ++node) {
    i32* own = edges + node * degree;
    int count = counts[node];
    for (int rank = fixed; rank < kept && count < degree; ++rank) {
      i32 target = forward[node * kept + rank];
      if (!contains(own + fixed, count - fixed, target)) own[count++] = target;
    }
    while (count < degree) own[count++] = -1;
  }
}

// New node i, which is node `known` + i, claims a slot in each of its first degree / 2 neighbours
// that lacks the edge back: in the column that `columns` names. The first claim to a slot holds.
// `taken` has a zero bit for each slot. Returns how many were granted.
EXPORT i64 link_back(const i32* near, const u8* columns, i64 count, int degree, i64 known,
                     u8* taken, i64* slots, i32* claimants) {
  i64 granted = 0;
  int fixed = degree / 2;
  for (i64 node = 0; node < count; ++node)
    for (int rank = 0; rank < fixed; ++rank) {
      i64 target = near[node * degree + rank], slot = target * degree + columns[node * fixed + rank];
      if (target < 0) continue;
      int refused = taken[slot / 8] >> slot % 8 & 1;
      for (int back = 0; target >= known && back < fixed; ++back)
        refused |= near[(target - known) * degree + back] == (i32)(known + node);
      taken[slot / 8] |= !refused << slot % 8;
      slots[granted] = slot, claimants[granted] = (i32)(known + node);
      granted += !refused;
    }
  return granted;
}
