// Scores whole runs of nodes: the entry points of a walk, and the candidates for a node's edges.
#include "walker.h"

enum { OWNERS_AT_ONCE = 32 };

INLINE void offer_nodes(const NodeCodes* nodes, struct Quantized query, i64 first, int count,
                        Shortlist* list) {
  offer_costs(list, costs_of(query, nodes, first, nullptr, count), first, count, nullptr);
}

INLINE void scan_chunks(const NodeCodes* nodes, const struct Quantized* queries, Shortlist* lists,
                        int count) {
  i64 chunk = rows_per_chunk(nodes->padded);
  for (i64 start = 0; start < nodes->count; start += chunk)
    for (int q = 0; q < count; ++q) {
      i64 first = start, stop = MIN(start + chunk, nodes->count);
      for (; first + LANES <= stop; first += LANES)
        offer_nodes(nodes, queries[q], first, LANES, lists + q);
      if (first < stop) offer_nodes(nodes, queries[q], first, stop - first, lists + q);
    }
}

void scan_nodes(const NodeCodes* nodes, const struct Quantized* queries, Shortlist* lists,
                int count) {
  NodeCodes own = *nodes;
  // Sketches are so short that their loop matters. With a constant width, there is none.
  if (own.padded == SKETCH_WIDTH)
    scan_chunks(&(NodeCodes){own.codes, own.terms, own.count, SKETCH_WIDTH}, queries, lists, count);
  else
    scan_chunks(&own, queries, lists, count);
}

static struct Quantized as_query(const NodeCodes* nodes, i64 node) {
  struct Quantized query = {nodes->codes + node * nodes->padded, nodes->terms[2 * node], 0};
  for (i64 at = 0; at < nodes->padded; ++at) query.sum += query.codes[at];
  return query;
}

EXPORT i64 nearest_nodes_bytes(int k) {
  Scratch scratch = 0;
  for (int q = 0; q < OWNERS_AT_ONCE; ++q) take_keys(&scratch, k + 1);
  return scratch_bytes(scratch);
}

// The places of each owner's k nearest guests, nearest first, but for its own place if `places`
// gives one. There must be enough guests.
EXPORT void nearest_nodes(const NodeCodes* owners, const NodeCodes* guests, const i32* places,
                          int k, void* memory, i32* nearest) {
  struct Quantized queries[OWNERS_AT_ONCE];
  Shortlist lists[OWNERS_AT_ONCE];
  for (i64 first = 0; first < owners->count; first += OWNERS_AT_ONCE) {
    Scratch scratch = (Scratch)memory;
    int count = MIN(owners->count - first, (i64)OWNERS_AT_ONCE);
    for (int q = 0; q < count; ++q) {
      queries[q] = as_query(owners, first + q);
      lists[q] = empty_shortlist(take_keys(&scratch, k + 1), k + !!places);
    }
    scan_nodes(guests, queries, lists, count);
    for (int q = 0; q < count; ++q)
      for (int i = 0, found = 0; i < lists[q].count && found < k; ++i)
        if (!places || item_in(lists[q].keys[i]) != places[first + q])
          nearest[(first + q) * k + found++] = item_in(lists[q].keys[i]);
  }
}
