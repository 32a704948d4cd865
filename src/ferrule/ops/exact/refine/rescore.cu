// Tests selected pairs once more before they are refined: the row's int8 code against the query in
// 16 bits. That leaves little but the row's own error, and reads a quarter of a float32 row.
#include "error_bound.cuh"
#include "tiles.cuh"

constexpr int THREADS = 128;
constexpr int SHARERS = LINE_BYTES / 16;  // threads that read one row
constexpr int AT_ONCE = 6;                // lines in flight
constexpr float FINER = 256;

// A thread's 16 values of a line lie in two halves, each beside the other threads' halves.
__device__ inline int place_of(int at) {
  return at / LINE_BYTES * LINE_BYTES + at % 16 / 8 * 64 + at % LINE_BYTES / 16 * 8 + at % 8;
}

__device__ inline int product_of(int4 codes, int4 low, int4 high) {
  int sum = __dp2a_hi(low.y, codes.x, __dp2a_lo(low.x, codes.x, 0));
  sum = __dp2a_hi(low.w, codes.y, __dp2a_lo(low.z, codes.y, sum));
  sum = __dp2a_hi(high.y, codes.z, __dp2a_lo(high.x, codes.z, sum));
  return __dp2a_hi(high.w, codes.w, __dp2a_lo(high.z, codes.w, sum));
}

// The terms of the query's finer code, each of whose values is off by half a step at most.
__device__ inline Terms finer_terms(Terms coarse, int width) {
  float multiplier = coarse.multiplier * FINER;
  float error = __fdiv_ru(__fsqrt_ru(float(width)), 2 * multiplier);
  error = __fadd_ru(__fmaf_ru(coarse.norm, float(SLACK), error), 0x1p-60f);
  return Terms{coarse.bias, __fadd_ru(coarse.norm, error), error, multiplier};
}

// One block per query. `pair_rows` come as positions, and leave as row numbers, or -1 if dropped.
extern "C" __global__ void __launch_bounds__(THREADS, 8)
rescore_pairs(int metric, const double* exact, int width, const double* centre, double scale,
              const void* query_terms, const void* cost_lines, const float* limits,
              const u8* codes, int blocks, const void* row_terms, const void* tile_terms,
              const int* spans, int* pair_rows) {
  extern __shared__ int4 query[];
  int index = blockIdx.x, count = spans[2 * index + 1], length = blocks * LINE_BYTES;
  if (count == 0) return;
  pair_rows += spans[2 * index];
  Terms terms = finer_terms(static_cast<const Terms*>(query_terms)[index], width);
  // Under inner product the query is not centred, and has a scale of its own: see its cost line.
  if (is_product(metric)) scale = static_cast<const CostLine*>(cost_lines)[index].gain / scale;
  bool fits = true;
  for (int at = threadIdx.x; at < length; at += THREADS) {
    double value = exact[i64(index) * length + at] - (is_product(metric) ? 0 : centre[at]);
    value = __dmul_rn(value, scale * terms.multiplier);
    fits &= fabs(value) <= 32767;
    reinterpret_cast<short*>(query)[place_of(at)] = short(__double2int_rn(value));
  }
  fits = __syncthreads_and(fits);

  int lane = threadIdx.x % SHARERS;
  unsigned sharers = 0xffu << (threadIdx.x % 32 - lane);
  for (int pair = threadIdx.x / SHARERS; pair < count; pair += THREADS / SHARERS) {
    int position = pair_rows[pair];
    RowTerms own = static_cast<const RowTerms*>(row_terms)[position];
    float multiplier = static_cast<const Terms*>(tile_terms)[position / TILE_ROWS].multiplier;
    const u8* code = codes + code_offset(position, 16 * lane, TILE_ROWS, blocks);
    i64 score = 0;
    for (int first = 0; first < blocks; first += AT_ONCE) {
      int4 lines[AT_ONCE];
#pragma unroll
      for (int i = 0; i < AT_ONCE; ++i)
        if (first + i < blocks)
          lines[i] = *reinterpret_cast<const int4*>(code + (first + i) * ROW_BLOCK_BYTES);
#pragma unroll
      for (int i = 0; i < AT_ONCE; ++i) {
        const int4* halves = query + (first + i) * 2 * SHARERS + lane;
        if (first + i < blocks) score += product_of(lines[i], halves[0], halves[SHARERS]);
      }
    }
#pragma unroll
    for (int step = SHARERS / 2; step > 0; step /= 2)
      score += __shfl_xor_sync(sharers, score, step);
    float least = least_score(terms, limits[index], {own.bias, own.norm, own.error, multiplier});
    if (lane == 0) pair_rows[pair] = !fits || __ll2float_ru(score) >= least ? own.row : -1;
  }
}
