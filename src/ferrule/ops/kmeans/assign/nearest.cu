// Labels each point whose nearest centroid the quantized products prove, and shortlists the
// candidates of the others.
//
// A lane's lower bounds form a table of groups by columns. It keeps the least of every column, and
// the three groups with the least bounds. Any bound under a limit is where such a column meets such
// a group, so the candidates are known at the price of one three-way minimum per bound.
//
// Bounds are compared as integers. That misorders only negative ones, which are under every limit.
#include "layout.cuh"
#include "mainloop.cuh"

struct Labelling {
  const PointTerms* point_terms;
  const float4* biases;
  const float* slacks;
  int* labels;
  Shortlist* shortlists;
  int points, groups;
  int group_bits;  // a mask of the low bits of a bound that make way for its group's number
};

// Left alone, Hopper's two warpgroups stay in step, and the tensor cores idle through their
// epilogues. Taking turns puts one's epilogue under the other's products.
struct Turn {
#if HOPPER
  __device__ static int warpgroup() { return threadIdx.x / 128; }
  __device__ static void take() { await_turn(1 + warpgroup()); }
  __device__ static void pass() { pass_turn(2 - warpgroup()); }
  __device__ static void open() { if (warpgroup() == 1) pass(); }
  __device__ static void close() { if (warpgroup() == 0) take(); }
#else
  __device__ static void take() {}
  __device__ static void pass() {}
  __device__ static void open() {}
  __device__ static void close() {}
#endif
};

constexpr int HIGHEST = 0x7fffffff;

// The whole warp takes part, and each point's four lanes get their own result.
template <class Combine>
__device__ inline int across_lanes(int value, Combine combine) {
  value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, 1));
  return combine(value, __shfl_xor_sync(WHOLE_WARP, value, 2));
}

// A lane's least lower bound.
struct Leader {
  bool leads;  // no other lane has a lower one
  int bound;
  int cluster;  // within its group
  float slack;
};

// One lane's view of one point.
struct LowerBounds {
  PointTerms terms;
  int columns[COLUMNS], first, second, third;

  __device__ void begin(const Labelling& job, int point) {
    terms = job.point_terms[min(point, job.points - 1)];
    first = second = third = HIGHEST;
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) columns[c] = HIGHEST;
  }

  __device__ int lower_bound(float bias, float product) const {
    return __float_as_int(bias + terms.offset - product);
  }

  __device__ void add_group(const Labelling& job, int group, int least) {
    int entry = (least & ~job.group_bits) | group;
    third = min(third, max(second, entry));
    second = min(second, max(first, entry));
    first = min(first, entry);
  }

  // Has no branch, so that the loads for a thread's two points are in flight together.
  __device__ Leader leader(const Labelling& job) const {
    int least = min(columns[0], columns[1]), offset = 0;
#pragma unroll
    for (int c = 2; c < COLUMNS; c += 2) least = __vimin3_s32(least, columns[c], columns[c + 1]);
#pragma unroll
    for (int c = 1; c < COLUMNS; ++c)
      if (columns[c] == least) offset = cluster_at(0, 0, c);
    int cluster = cluster_at(0, threadIdx.x % 4, 0) + offset;
    bool leads = least == across_lanes(least, [](int a, int b) { return min(a, b); });
    float slack = __ldg(job.slacks + (leads ? (first & job.group_bits) * GROUP + cluster : 0));
    return Leader{leads, least, cluster, slack};
  }

  // Half the squared distance to some centroid is no more than this.
  __device__ int upper_bound(const Labelling& job, Leader leader) const {
    if (leader.leads && ((first ^ second) & ~job.group_bits) == 0) {
      // Groups tie, so it is unknown which of them holds the least bound.
#pragma unroll 1
      for (int group = 0; group < job.groups; ++group)
        leader.slack = fmaxf(leader.slack, job.slacks[group * GROUP + leader.cluster]);
    }
    float slack = __fadd_ru(fabsf(terms.slack), leader.slack);
    int upper = __float_as_int(__fmaf_ru(2, slack, __int_as_float(max(leader.bound, 0))));
    return across_lanes(leader.leads ? upper : HIGHEST, [](int a, int b) { return min(a, b); });
  }

  __device__ void end(const Labelling& job, int point, int limit) const {
    int lane = threadIdx.x % 4, under = 0;
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c)
      if (columns[c] <= limit) under |= 1 << c;
    limit |= job.group_bits;
    int groups = 1 + (second <= limit) + (third <= limit), group = first & job.group_bits;
    int candidates = across_lanes(__popc(under) * groups, [](int a, int b) { return a + b; });
    if (point >= job.points) return;
    if (terms.slack < 0) {
      if (lane == 0) job.labels[point] = INVALID;
    } else if (candidates == 1) {
      if (under) job.labels[point] = cluster_at(group, lane, __ffs(under) - 1);
    } else {
      if (lane == 0) job.labels[point] = AMBIGUOUS;
      job.shortlists[4 * i64(point) + lane] = {u16(under), u16(groups), u16(group),
                                               u16(second & job.group_bits)};
    }
  }
};

// The epilogue of a thread's upper point serves its lower point too, so that they share the loads
// of the biases. The lower point's own epilogue does nothing.
class Labeller {
  LowerBounds bounds[2];
  int point;
  bool upper;

 public:
  __device__ void begin(const Labelling& job, int index, int) {
    point = index, upper = false;
#pragma unroll
    for (int h = 0; h < 2; ++h) bounds[h].begin(job, point + 8 * h);
  }

  __device__ void prefetch(const Labelling&, int) {}

  template <int HALF, int SUMS>
  __device__ void consume(const Labelling& job, const Score (&sums)[SUMS], int first_row) {
    if (HALF == 1) return;
    upper = true;
    Turn::take();  // with __ldg for the biases, the assembler would move the work ahead of this
    int group = unsigned(first_row) / GROUP;
    const float4* biases = job.biases + group * (GROUP / 4) + threadIdx.x % 4;
#pragma unroll
    for (int pair = 0; pair < SUMS / (2 * COLUMNS); pair += 2) {
      int least[2][2] = {{HIGHEST, HIGHEST}, {HIGHEST, HIGHEST}};
#pragma unroll
      for (int c = 0; c < COLUMNS; c += 4) {
        float4 bias[2] = {biases[pair * 16 + c], biases[pair * 16 + 16 + c]};
#pragma unroll
        for (int h = 0; h < 2; ++h) {
          LowerBounds& own = bounds[h];
          int four[2][4];
#pragma unroll
          for (int g = 0; g < 2; ++g) {
            int at = 2 * ((pair + g) * COLUMNS + c) + 2 * h;
            four[g][0] = own.lower_bound(bias[g].x, sums[at]);
            four[g][1] = own.lower_bound(bias[g].y, sums[at + 1]);
            four[g][2] = own.lower_bound(bias[g].z, sums[at + 4]);
            four[g][3] = own.lower_bound(bias[g].w, sums[at + 5]);
            least[h][g] = __vimin3_s32(least[h][g], four[g][0], four[g][1]);
            least[h][g] = __vimin3_s32(least[h][g], four[g][2], four[g][3]);
          }
#pragma unroll
          for (int i = 0; i < 4; ++i)
            own.columns[c + i] = __vimin3_s32(own.columns[c + i], four[0][i], four[1][i]);
        }
      }
#pragma unroll
      for (int i = 0; i < 4; ++i)
        bounds[i / 2].add_group(job, group + pair + i % 2, least[i / 2][i % 2]);
    }
    Turn::pass();
  }

  __device__ void end(const Labelling& job) const {
    if (!upper) return;
    Leader leaders[2] = {bounds[0].leader(job), bounds[1].leader(job)};
    int limits[2] = {bounds[0].upper_bound(job, leaders[0]),
                     bounds[1].upper_bound(job, leaders[1])};
#pragma unroll
    for (int h = 0; h < 2; ++h) bounds[h].end(job, point + 8 * h, limits[h]);
  }
};

extern "C" __global__ void MAINLOOP_BOUNDS
nearest(const u8* point_codes, const void* point_terms, int points, const u8* centroid_codes,
        const float4* biases, const float* slacks, int tiles, int blocks, int* labels,
        void* shortlists) {
  int groups = tiles * (TILE_ROWS / GROUP), group_bits = (1 << (32 - __clz(groups - 1))) - 1;
  int point_tiles = (points + TILE_QUERIES - 1) / TILE_QUERIES;
  Mainloop mainloop{point_codes, centroid_codes, blocks, point_tiles, 1, 0, 1, 0, tiles};
  Labelling job{static_cast<const PointTerms*>(point_terms), biases, slacks, labels,
                static_cast<Shortlist*>(shortlists), points, groups, group_bits};
  Turn::open();
  run_mainloop<Labeller>(mainloop, job);
  Turn::close();
}
