// Searches an inverted file: selects each query's probes, scans their lists, and refines the best.
//
// As in list_scan.cu, a list holds its rows less their centroid, which is subtracted from each of
// its visitors too. The queries of a batch visit a list together, so that it is read once.
#include "refine.h"
#include "space.h"

enum { TILE = 32 };  // the most visitors that scan a list together

typedef struct {
  StoredRows stored;
  Space space;
  const float* centroids;
  const i32* starts;
  const void* codes;
  const float* terms;  // each row's bias and gain: see probes.cuh
  const i8* codebook;  // null for flat codes
  i64 parts;
  int lists;
  int probes;
  int want;
  int k;
} ListSearch;

// Visit v is probe v / count of query v % count. The visits of one list are linked together.
struct Batch {
  const ListSearch* search;
  i64 count;
  double* wide;
  float *placed, *residual;
  Shortlist *probes, *best;
  i32 *first_visit, *next_visit;
  i8 *visitor_codes, *decoded;
  Key *probe_keys, *best_keys;
};

struct Visitor {
  struct Quantized residual;
  float offset;
  Shortlist* best;
};

static Scratch lay_out(const ListSearch* search, i64 count, Scratch scratch, struct Batch* batch) {
  i64 padded = search->space.padded;
  batch->search = search, batch->count = count;
  batch->wide = TAKE(&scratch, double, padded);
  batch->placed = TAKE(&scratch, float, count * padded);
  batch->residual = TAKE(&scratch, float, padded);
  batch->probes = TAKE(&scratch, Shortlist, count);
  batch->best = TAKE(&scratch, Shortlist, count);
  batch->first_visit = TAKE(&scratch, i32, search->lists);
  batch->next_visit = TAKE(&scratch, i32, count * search->probes);
  batch->visitor_codes = TAKE(&scratch, i8, MIN(count, (i64)TILE) * padded);
  batch->decoded = TAKE(&scratch, i8, search->codebook ? rows_per_chunk(padded) * padded : 0);
  batch->probe_keys = TAKE(&scratch, Key, count * keys_for(search->probes));
  batch->best_keys = TAKE(&scratch, Key, count * keys_for(search->want));
  return scratch;
}

EXPORT i64 search_lists_bytes(const ListSearch* search, i64 queries) {
  struct Batch unused;
  return scratch_bytes(lay_out(search, queries, 0, &unused));
}

// Only its direction matters to a query's largest inner products. An invalid query gets no probes.
static void place_query(struct Batch* batch, const Matrix* queries, i64 row, i64 q) {
  const ListSearch* search = batch->search;
  const Space* space = &search->space;
  double length = widen(search->stored.metric, queries, row, batch->wide);
  float* placed = batch->placed + q * space->padded;
  if (is_product(search->stored.metric))
    place(space, batch->wide, nullptr, length > 0 ? 1 / length : 0, placed);
  else
    place(space, batch->wide, space->centre, space->scale, placed);
  int probes = search->probes, want = search->want;
  batch->probes[q] = empty_shortlist(batch->probe_keys + q * keys_for(probes), probes);
  batch->best[q] = empty_shortlist(batch->best_keys + q * keys_for(want), want);
  if (length < 0) batch->probes[q].limit = -INFINITY;
}

// A centroid's cost is half its squared distance, or the negated product. It is computed from
// differences, because no code could tell apart centroids that lie together far from the centre.
INLINE Singles cost_terms(bool product, Singles query, Singles centroid) {
  Singles gaps = query - centroid;
  return product ? query * centroid : gaps * gaps;
}

INLINE float cost_of_terms(bool product, Singles sums) {
  auto eight = sums.lo + sums.hi;
  auto four = eight.lo + eight.hi;
  auto two = four.lo + four.hi;
  return (two.x + two.y) * (product ? -1 : 0.5f);
}

INLINE void offer_centroids(const ListSearch* search, bool product, const float* query, int first,
                            Shortlist* probes) {
  i64 padded = search->space.padded;
  const float* centroids[ROWS_AT_ONCE];
  Singles sums[ROWS_AT_ONCE];
  UNROLL for (int r = 0; r < ROWS_AT_ONCE; ++r)
    centroids[r] = search->centroids + MIN(first + r, search->lists - 1) * padded, sums[r] = 0;
  for (i64 at = 0; at < search->space.width; at += STEP)
    UNROLL for (int r = 0; r < ROWS_AT_ONCE; ++r)
      sums[r] += cost_terms(product, singles_at(query, at), singles_at(centroids[r], at));
  UNROLL for (int r = 0; r < ROWS_AT_ONCE; ++r) {
    float cost = cost_of_terms(product, sums[r]);
    if (UNLIKELY(cost <= probes->limit) && first + r < search->lists)
      offer(probes, key_of(cost, first + r));
  }
}

static void select_probes(struct Batch* batch) {
  const ListSearch* search = batch->search;
  i64 padded = search->space.padded, chunk = rows_per_chunk(padded * sizeof(float));
  for (i64 start = 0; start < search->lists; start += chunk) {
    i64 stop = MIN(start + chunk, (i64)search->lists);
    for (i64 q = 0; q < batch->count; ++q)
      for (i64 first = start; first < stop; first += ROWS_AT_ONCE) {
        const float* query = batch->placed + q * padded;
        if (is_product(search->stored.metric))
          offer_centroids(search, true, query, first, batch->probes + q);
        else
          offer_centroids(search, false, query, first, batch->probes + q);
      }
  }
}

static void invert_probes(struct Batch* batch) {
  for (int list = 0; list < batch->search->lists; ++list) batch->first_visit[list] = -1;
  for (i64 q = 0; q < batch->count; ++q)
    for (i64 probe = 0; probe < batch->probes[q].count; ++probe) {
      i32* first = batch->first_visit + item_in(batch->probes[q].keys[probe]);
      batch->next_visit[probe * batch->count + q] = *first;
      *first = probe * batch->count + q;
    }
}

static struct Visitor quantize_visitor(struct Batch* batch, i64 visit, i8* codes) {
  const ListSearch* search = batch->search;
  i64 q = visit % batch->count, padded = search->space.padded;
  Key probe = batch->probes[q].keys[visit / batch->count];
  const float* query = batch->placed + q * padded;
  if (!is_product(search->stored.metric)) {
    const float* centroid = search->centroids + item_in(probe) * padded;
    for (i64 at = 0; at < padded; at += STEP)
      *(Singles*)(batch->residual + at) = singles_at(query, at) - singles_at(centroid, at);
    query = batch->residual;
  }
  return (struct Visitor){quantize_singles(query, padded, codes), cost_in(probe), batch->best + q};
}

// Copies `bytes` elements of each row's entry. As a constant, that is one move.
INLINE void copy_entries(const i8* entries, const u8* codes, i64 parts, i64 padded, i64 count,
                         i64 bytes, i8* decoded) {
#pragma clang loop unroll_count(4) vectorize(disable)
  for (i64 row = 0; row < count; ++row)
    __builtin_memcpy(decoded + row * padded, entries + codes[row * parts] * padded, bytes);
}

// Writes the int8 vectors that product codes stand for. A copy may run on into later parts, which
// overwrite it, or into the padding, which meets zeros in every product.
EXPORT void decode(const i8* codebook, const u8* codes, i64 width, i64 parts, i64 count,
                   i8* decoded) {
  i64 padded = padded_codes(width);
  for (i64 part = 0, at = 0; part < parts; ++part) {
    i64 end = part_start(width, parts, part + 1);
    for (; at < end && at + 8 <= padded; at += 8)
      copy_entries(codebook + at, codes + part, parts, padded, count, 8, decoded + at);
    for (; at < end; ++at)
      copy_entries(codebook + at, codes + part, parts, padded, count, 1, decoded + at);
    at = end;
  }
}

INLINE void offer_rows(const ListSearch* search, const struct Visitor* visitor, const i8* codes,
                       i64 first, int count) {
  const Groups* groups = &search->stored.groups;
  Ints products = multiply(visitor->residual, codes, search->space.padded, nullptr, count);
  TermPairs terms = load_terms(search->terms + 2 * first, nullptr, count);
  Floats estimates = visitor->residual.step * terms.odd * CONVERT(products, Floats);
  Floats costs = visitor->offset + terms.even - estimates;
  offer_costs(visitor->best, costs, first, count, groups->allowed ? groups : nullptr);
}

static void scan_list(struct Batch* batch, int list, const struct Visitor* visitors, int count) {
  const ListSearch* search = batch->search;
  i64 padded = search->space.padded, chunk = rows_per_chunk(padded), end = search->starts[list + 1];
  for (i64 start = search->starts[list]; start < end; start += chunk) {
    i64 rows = MIN(chunk, end - start);
    const i8* codes = search->codes + start * (search->codebook ? search->parts : padded);
    if (search->codebook) {
      decode(search->codebook, (const u8*)codes, search->space.width, search->parts, rows,
             batch->decoded);
      codes = batch->decoded;
    }
    for (const struct Visitor* visitor = visitors; visitor < visitors + count; ++visitor) {
      i64 row = 0;
      for (; row + LANES <= rows; row += LANES)
        offer_rows(search, visitor, codes + row * padded, start + row, LANES);
      if (row < rows) offer_rows(search, visitor, codes + row * padded, start + row, rows - row);
    }
  }
}

// Takes the list's visits off it.
static void visit_list(struct Batch* batch, int list) {
  struct Visitor visitors[TILE];
  i64 padded = batch->search->space.padded;
  for (i32* visit = batch->first_visit + list; *visit >= 0;) {
    int count = 0;
    for (; *visit >= 0 && count < TILE; *visit = batch->next_visit[*visit], ++count)
      visitors[count] = quantize_visitor(batch, *visit, batch->visitor_codes + count * padded);
    scan_list(batch, list, visitors, count);
  }
}

// Answers the queries from `first` to `stop`, in those lines of `rows` and `distances`. Returns
// whether each found k rows, which an invalid query does not.
EXPORT bool search_lists(const ListSearch* search, const Matrix* queries, i64 first, i64 stop,
                         void* scratch, i64* rows, double* distances) {
  struct Batch batch;
  lay_out(search, stop - first, (Scratch)scratch, &batch);
  for (i64 q = 0; q < batch.count; ++q) place_query(&batch, queries, first + q, q);
  select_probes(&batch);
  invert_probes(&batch);
  // The nearest lists come first, so that few later rows get into a shortlist.
  for (int probe = 0; probe < search->probes; ++probe)
    for (i64 q = 0; q < batch.count; ++q)
      if (probe < batch.probes[q].count) visit_list(&batch, item_in(batch.probes[q].keys[probe]));

  bool complete = true;
  for (i64 q = 0, k = search->k; q < batch.count; ++q) {
    const Shortlist* best = batch.best + q;
    widen(search->stored.metric, queries, first + q, batch.wide);
    complete &= refine_and_rank(&search->stored, batch.wide, best->keys, best->count, k,
                                rows + (first + q) * k, distances + (first + q) * k);
  }
  return complete;
}
