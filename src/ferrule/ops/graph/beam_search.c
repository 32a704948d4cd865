// Beam search of the graph, as in beam_search.cu.
//
// Each iteration follows the edges of the best few nodes that are still open, and scores their
// neighbours from the int8 codes. Fetching those codes is the main cost, so it is started early.
#include "refine.h"
#include "walker.h"

enum { SEEDS = 128, NOISE = 80 };  // see plan.py
enum { SPARE_SEEDS = 16 };         // beyond the beam, where sketches rank them
enum { WALKERS = 32 };             // choose their seeds together, in one pass over the entries

typedef struct {
  StoredRows stored;
  NodeCodes nodes;
  NodeCodes entry_nodes;  // or their sketches, if these are narrower than `nodes`
  const i32* entries;
  const i32* edges;
  const i32* node_of;
  const i32* hidden;  // for each query, the row that it is a copy of; null unless calibrating
  const double* centre;
  double scale;
  int degree;
  int k;
  int beam_size;
  int parents;
  int finalists;
  int table_bits;
} GraphSearch;

// One query's walk. Under a filter the beam still crosses every node, and `passing` collects those
// that may be returned.
struct Walk {
  const GraphSearch* search;
  struct Quantized query;
  Shortlist beam, passing;
  int first_open;  // all before this place in the beam have been followed
  i32 absent;      // a node that is hidden while calibrating, or -1
  i32* visited;    // forgets on a collision; a forgotten node is scored again, and then recognised
  i32* neighbours;
};

struct Memory {
  double* exact;
  float* singles;
  i8 *codes, *sketches;
  Key *seeds[WALKERS], *beam, *passing;
  i32 *visited, *neighbours;
};

static Scratch lay_out(const GraphSearch* search, i64 queries, Scratch scratch,
                       struct Memory* own) {
  i64 padded = search->nodes.padded, walkers = MIN(queries, (i64)WALKERS);
  own->exact = TAKE(&scratch, double, walkers * padded);
  own->singles = TAKE(&scratch, float, padded);
  own->codes = TAKE(&scratch, i8, walkers * padded);
  own->sketches = TAKE(&scratch, i8, walkers * SKETCH_WIDTH);
  for (int i = 0; i < walkers; ++i) own->seeds[i] = take_keys(&scratch, SEEDS);
  own->beam = take_keys(&scratch, search->beam_size);
  own->passing = take_keys(&scratch, search->finalists);
  own->visited = TAKE(&scratch, i32, 1 << search->table_bits);
  own->neighbours = TAKE(&scratch, i32, MAX(search->parents * search->degree, (int)SEEDS));
  return scratch;
}

EXPORT i64 beam_search_bytes(const GraphSearch* search, i64 queries) {
  struct Memory unused;
  return scratch_bytes(lay_out(search, queries, 0, &unused));
}

INLINE bool is_new(const struct Walk* walk, i32 node) {
  i32* slot = walk->visited + ((u32)node * 2654435769u >> (32 - walk->search->table_bits));
  i32 before = *slot;
  *slot = node;
  return before != node;
}

INLINE void offer_node(struct Walk* walk, float cost, i32 node) {
  const GraphSearch* search = walk->search;
  if (node == walk->absent) return;
  if (cost <= walk->beam.limit) {
    int place = offer(&walk->beam, key_of(cost, node));
    walk->first_open = MIN(walk->first_open, place);
    prefetch(search->edges + (i64)node * search->degree, search->degree * sizeof(i32));
  }
  if (cost <= walk->passing.limit && passes(&search->stored.groups, node, -1))
    offer(&walk->passing, key_of(cost, node));
}

// Follows the best open nodes. Returns how many new neighbours they have, or -1 if none was open.
static int follow_parents(struct Walk* walk) {
  const GraphSearch* search = walk->search;
  int parents = 0, count = 0;
  for (; walk->first_open < walk->beam.count && parents < search->parents; ++walk->first_open) {
    Key* key = walk->beam.keys + walk->first_open;
    if (*key & FOLLOWED) continue;
    *key |= FOLLOWED, ++parents;
    const i32* edges = search->edges + (i64)item_in(*key) * search->degree;
    for (const i32* end = edges + search->degree; edges < end; ++edges) {
      walk->neighbours[count] = *edges;
      count += is_new(walk, *edges) & (*edges >= 0);
    }
  }
  return parents ? count : -1;
}

INLINE void prefetch_nodes(const NodeCodes* nodes, const i32* items, int count) {
  for (int i = 0; i < count; ++i) {
    prefetch(nodes->codes + items[i] * nodes->padded, nodes->padded);
    __builtin_prefetch(nodes->terms + 2 * (i64)items[i]);
  }
}

static void score_neighbours(struct Walk* walk, int count) {
  enum { AHEAD = 16 };
  const NodeCodes* nodes = &walk->search->nodes;
  prefetch_nodes(nodes, walk->neighbours, MIN(count, (int)AHEAD));
  for (const i32* items = walk->neighbours; count > 0; items += LANES, count -= LANES) {
    prefetch_nodes(nodes, items + AHEAD, MIN(count - AHEAD, (int)LANES));
    int lanes = MIN(count, (int)LANES);
    Floats costs = costs_of(walk->query, nodes, 0, items, lanes);
    float limit = MAX(walk->beam.limit, walk->passing.limit);
    for (u32 left = lanes_within(costs, limit, lanes); left; left &= left - 1)
      offer_node(walk, costs[__builtin_ctz(left)], items[__builtin_ctz(left)]);
  }
}

// Returns the list of the nodes that the query may return.
static const Shortlist* walk_from(struct Walk* walk, const Shortlist* seeds) {
  const GraphSearch* search = walk->search;
  bool filtered = search->stored.groups.allowed;
  if (!filtered) walk->passing.limit = -INFINITY;
  for (int at = 0; at < 1 << search->table_bits; at += LANES) *(Ints*)(walk->visited + at) = -1;
  int count = 0;
  for (int i = 0; i < seeds->count; ++i) {
    walk->neighbours[count] = search->entries[item_in(seeds->keys[i])];
    count += is_new(walk, walk->neighbours[count]);
  }
  for (; count >= 0; count = follow_parents(walk)) score_neighbours(walk, count);
  return filtered ? &walk->passing : &walk->beam;
}

// The node of a row that is hidden while calibrating, unless other rows keep it in the index.
static i32 absent_node(const GraphSearch* search, i64 query) {
  if (!search->hidden) return -1;
  i32 row = search->hidden[query], node = search->node_of[row];
  return node < 0 || passes(&search->stored.groups, node, row) ? -1 : node;
}

// How many of a list's nodes could be among the best k by exact distance.
// Usually that is a few more than k; among nodes that the codes cannot tell apart, it is all.
static int count_finalists(const GraphSearch* search, const Shortlist* list, float query_step) {
  if (list->count <= search->k) return list->count;
  Key last = list->keys[search->k - 1];
  float step = search->nodes.terms[2 * (i64)item_in(last)], larger = MAX(step, query_step);
  float noise = is_product(search->stored.metric) ? step : larger * larger;
  float margin = NOISE * __builtin_sqrtf(search->stored.values.width) * noise;
  return MIN(count_below(list, key_of(cost_in(last) + margin, __INT_MAX__)), search->finalists);
}

// Under inner product neither the rows' centre nor the query's length changes the order.
static struct Quantized quantize_walker(const GraphSearch* search, const double* exact,
                                        float* singles, i8* codes) {
  bool product = is_product(search->stored.metric);
  struct Quantized query = quantize_vector(exact, search->stored.values.width,
                                           product ? nullptr : search->centre, search->scale,
                                           singles, codes);
  if (product) query.step = 1;
  return query;
}

// Answers the queries from `first` to `stop`, in those lines of `rows` and `distances`. Returns
// whether each found k rows, which an invalid query does not.
EXPORT bool beam_search(const GraphSearch* search, const Matrix* queries, i64 first, i64 stop,
                        void* scratch, i64* rows, double* distances) {
  struct Memory memory;
  lay_out(search, stop - first, (Scratch)scratch, &memory);
  i64 padded = search->nodes.padded, k = search->k;
  bool sketched = search->entry_nodes.padded < padded, complete = true;
  int seed_count = MIN(search->beam_size + (sketched ? SPARE_SEEDS : 1), (int)SEEDS);
  for (; first < stop; first += WALKERS) {
    struct Quantized walkers[WALKERS], scouts[WALKERS];
    Shortlist seeds[WALKERS];
    int count = MIN(stop - first, (i64)WALKERS);
    for (int i = 0; i < count; ++i) {
      double* exact = memory.exact + i * padded;
      seeds[i] = empty_shortlist(memory.seeds[i], seed_count);
      if (widen(search->stored.metric, queries, first + i, exact) < 0) seeds[i].limit = -INFINITY;
      walkers[i] = quantize_walker(search, exact, memory.singles, memory.codes + i * padded);
      i8* sketch = memory.sketches + i * SKETCH_WIDTH;
      scouts[i] = sketched ? sketch_of(walkers[i], padded, sketch) : walkers[i];
    }
    scan_nodes(&search->entry_nodes, scouts, seeds, count);
    for (int i = 0; i < count; ++i) {
      struct Walk walk = {
          search, walkers[i], empty_shortlist(memory.beam, search->beam_size),
          empty_shortlist(memory.passing, search->finalists), 0,
          absent_node(search, first + i), memory.visited, memory.neighbours,
      };
      const Shortlist* best = walk_from(&walk, seeds + i);
      complete &= refine_and_rank(&search->stored, memory.exact + i * padded, best->keys,
                                  count_finalists(search, best, walkers[i].step), k,
                                  rows + (first + i) * k, distances + (first + i) * k);
    }
  }
  return complete;
}
