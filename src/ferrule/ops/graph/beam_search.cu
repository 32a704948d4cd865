// Beam search of the graph, one block per query.
//
// Each iteration follows the edges of the best few nodes that are still open, scores the neighbours
// from their int8 codes, and merges them into the beam. Gathering those codes is the main cost.
//
// The table of visited nodes forgets on a collision. A forgotten node is scored again and then
// recognised by the merge, so no answer depends on the table's size or on the number of threads.
#include "shortlist.cuh"

constexpr int MOST_PARENTS = 16;
constexpr float NOISE = 80;  // see plan.py
constexpr int NODES_IN_FLIGHT = LINES <= 2 ? 4 : 2;  // for each eight lanes

struct Iteration {
  int parents[MOST_PARENTS];
  int parent_count, neighbour_count, offer_count;
};

struct Visited {
  int* slots;
  int bits;

  __device__ Visited(int* slots, int bits) : slots(slots), bits(bits) {
    for (int i = threadIdx.x; i < 1 << bits; i += blockDim.x) slots[i] = -1;
  }

  __device__ bool is_new(int node) const {
    return atomicExch(slots + (unsigned(node) * 2654435769u >> (32 - bits)), node) != node;
  }
};

// The first warp marks the beam's best open nodes as followed, and starts an iteration with them.
__device__ inline void choose_parents(Shortlist& beam, int most, Iteration& iteration) {
  int lane = threadIdx.x, count = 0;
  for (int first = 0; first < beam.size && count < most; first += 32) {
    Key key = first + lane < beam.size ? beam.keys[first + lane] : NO_KEY;
    unsigned open = __ballot_sync(WHOLE_WARP, !(key & FOLLOWED));
    int place = count + __popc(open & ((1u << lane) - 1));
    if (!(key & FOLLOWED) && place < most) {
      iteration.parents[place] = node_in(key);
      beam.keys[first + lane] = key | FOLLOWED;
    }
    count += __popc(open);
  }
  if (lane != 0) return;
  iteration.parent_count = min(count, most);
  iteration.neighbour_count = iteration.offer_count = 0;
}

__device__ inline int add_products(uint4 a, uint4 b, int sum) {
  sum = __dp4a(int(a.x), int(b.x), sum);
  sum = __dp4a(int(a.y), int(b.y), sum);
  sum = __dp4a(int(a.z), int(b.z), sum);
  return __dp4a(int(a.w), int(b.w), sum);
}

// Calls offer(key) for each of `nodes`. Eight lanes read a node, a whole cache line at a time.
template <class Offer>
__device__ inline void score(const Walker& walker, float query_step, const uint4* codes,
                             const NodeTerms* terms, const int* nodes, int count, Offer offer) {
  constexpr int PER_WARP = 4 * NODES_IN_FLIGHT;
  int lane = threadIdx.x % 8, group = threadIdx.x % 32 / 8;
  int warp = threadIdx.x / 32, warps = blockDim.x / 32;
  for (int first = warp * PER_WARP; first < count; first += warps * PER_WARP) {
    int own = first + group * NODES_IN_FLIGHT, sums[NODES_IN_FLIGHT] = {};
    const uint4* pieces[NODES_IN_FLIGHT];
#pragma unroll
    for (int n = 0; n < NODES_IN_FLIGHT; ++n)
      pieces[n] = codes + i64(nodes[min(own + n, count - 1)]) * PIECES + lane;
    int node = nodes[min(own + lane % NODES_IN_FLIGHT, count - 1)];
    NodeTerms node_terms = terms[node];
#pragma unroll 3
    for (int line = 0; line < LINES; ++line) {
      uint4 query = __ldg(walker.codes + 8 * line + lane);
#pragma unroll
      for (int n = 0; n < NODES_IN_FLIGHT; ++n)
        sums[n] = add_products(__ldg(pieces[n] + 8 * line), query, sums[n]);
    }
    int product = 0;
#pragma unroll
    for (int n = 0; n < NODES_IN_FLIGHT; ++n) {
#pragma unroll
      for (int step = 4; step > 0; step /= 2) sums[n] += __shfl_xor_sync(WHOLE_WARP, sums[n], step);
      if (lane == n) product = sums[n];
    }
    if (lane < NODES_IN_FLIGHT && own + lane < count)
      offer(key_of(cost_of(product, node_terms, query_step), node));
  }
}

// The node of a row that is hidden while calibrating, unless other rows keep it in the index.
__device__ inline int absent_node(int row, const int* node_of, const Span* spans,
                                  const int* members) {
  Span span = spans[node_of[row]];
  return span.count == 0 || (span.count == 1 && members[span.start] == row) ? node_of[row] : -1;
}

// How many of a list's first `most` nodes could be among the best `k` by exact distance.
// Usually that is a few more than k; among nodes that the codes cannot tell apart, it is all.
__device__ inline int count_finalists(const Shortlist& list, int most, int k, int metric, int width,
                                      const NodeTerms* terms, float query_step) {
  Key last = list.keys[k - 1];
  if (last == NO_KEY) return list.count_below(NO_KEY, k);
  float step = terms[node_in(last)].step, larger = fmaxf(step, query_step);
  float margin = NOISE * sqrtf(width) * (is_product(metric) ? step : larger * larger);
  return list.count_below(key_of(cost_in(last) + margin, 0x7fffffff), most);
}

// Under a filter the beam still crosses every node, and a second list collects those that pass.
// plan.Walk.shared_bytes gives the size of the shared memory.
extern "C" __global__ void __launch_bounds__(512, 2)
beam_search(const Walker* walkers, const void* codes, const NodeTerms* terms, const int* edges,
            int degree, int beam_size, int parents, int finalists, int table_bits, int filtered,
            const Span* spans, const int* members, const int* hidden, const int* node_of,
            int metric, const void* values, int width, const double* lengths, int k, i64* rows,
            double* distances) {
  extern __shared__ Key memory[];
  __shared__ Iteration iteration;
  const Walker& walker = walkers[blockIdx.x];
  Answer answer(metric, k, rows, distances);
  if (!walker.valid) return;

  int most_offers = max(SEEDS, parents * degree);
  Key *offers = memory, *fresh = offers + most_offers;
  int* neighbours = reinterpret_cast<int*>(fresh);  // scored before a merge needs the room
  Shortlist beam(fresh + most_offers, beam_size);
  Shortlist passing(beam.spare + beam_size, filtered ? finalists : 0);
  Visited visited(reinterpret_cast<int*>(passing.spare + passing.size), table_bits);
  int absent = hidden ? absent_node(hidden[blockIdx.x], node_of, spans, members) : -1;
  float query_step = walker.step;
  if (threadIdx.x == 0) iteration.offer_count = 0;
  __syncthreads();

  auto passes = [&](int node) { return spans[node].count > 0; };
  auto offer = [&](Key key) {
    bool useful = key < beam.worst() || (filtered && key < passing.worst() && passes(node_in(key)));
    if (useful && node_in(key) != absent) offers[atomicAdd(&iteration.offer_count, 1)] = key;
  };
  for (int i = threadIdx.x; i < SEEDS; i += blockDim.x)
    if (Key seed = walker.seeds[i]; seed != NO_KEY && visited.is_new(node_in(seed))) offer(seed);

  while (true) {
    __syncthreads();
    int offered = iteration.offer_count;
    if (filtered) {
      passing.merge(offers, offered, fresh, passes);
      __syncthreads();
    }
    beam.merge(offers, offered, fresh, [](int) { return true; });
    __syncthreads();
    if (threadIdx.x < 32) choose_parents(beam, parents, iteration);
    __syncthreads();
    if (iteration.parent_count == 0) break;
    for (int i = threadIdx.x; i < iteration.parent_count * degree; i += blockDim.x) {
      int node = edges[i64(iteration.parents[i / degree]) * degree + i % degree];
      if (node >= 0 && visited.is_new(node))
        neighbours[atomicAdd(&iteration.neighbour_count, 1)] = node;
    }
    __syncthreads();
    score(walker, query_step, static_cast<const uint4*>(codes), terms, neighbours,
          iteration.neighbour_count, offer);
  }

  if (filtered) beam = passing;
  int count = count_finalists(beam, finalists, k, metric, width, terms, query_step);
  __syncthreads();
  Span* own = reinterpret_cast<Span*>(beam.keys);  // each finalist's span replaces its key
  for (int i = threadIdx.x; i < count; i += blockDim.x) own[i] = spans[node_in(beam.keys[i])];
  auto distance_of = [&](int, i64 row) {
    const Element* vector = static_cast<const Element*>(values) + row * width;
    double length = normalises(metric) ? lengths[row] : 1;
    return exact_distance(metric, walker.exact, vector, width, length);
  };
  double* keys = reinterpret_cast<double*>(beam.spare);
  refine_and_rank(metric, own, keys, count, members, distance_of, answer);
}
