// Greedy k-means++ within a sample of rows. __init__.py explains the terms.
#include "reduce.cuh"
#include "subwarp.cuh"

constexpr int SAMPLE = 2048;
constexpr int SIDE = 64, DEPTH = 16;

// The priorities of PrioritySampler in sampling.py.
extern "C" __global__ void prioritise(const double* costs, const float* uniforms, int shift,
                                      int count, double* least, double* priorities) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= count) return;
  least[row] = fmin(least[row], costs[row]);
  priorities[row] = least[row] / (1 - uniforms[shift + row]);
}

// A block fills SIDE x SIDE costs, times `scale`. Places past `count` repeat the last row.
extern "C" __global__ void __launch_bounds__(256)
sample_costs(const void* values, int width, int count, const double* lengths, double scale,
             float* costs) {
  __shared__ double strips[2][DEPTH][SIDE + 1], factors[2][SIDE];
  int low = threadIdx.x % 16, high = threadIdx.x / 16;
  auto row_at = [&](int side, int line) {
    return min(int(side ? blockIdx.x : blockIdx.y) * SIDE + line, count - 1);
  };
  if (threadIdx.x < 2 * SIDE) {
    int side = threadIdx.x / SIDE, line = threadIdx.x % SIDE;
    factors[side][line] = lengths ? 1 / lengths[row_at(side, line)] : 1;
  }
  double sums[4][4] = {};
  for (int first = 0; first < width; first += DEPTH) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      int side = i / 4, line = i % 4 * 16 + high;
      const Element* row = static_cast<const Element*>(values) + i64(row_at(side, line)) * width;
      strips[side][low][line] =
          first + low < width ? double(row[first + low]) * factors[side][line] : 0;
    }
    __syncthreads();
#pragma unroll 4
    for (int step = 0; step < DEPTH; ++step) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        double gap = strips[0][step][i / 4 * 16 + high] - strips[1][step][i % 4 * 16 + low];
        sums[i / 4][i % 4] = fma(gap, gap, sums[i / 4][i % 4]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 16; ++i)
    costs[(blockIdx.y * SIDE + i / 4 * 16 + high) * SAMPLE + blockIdx.x * SIDE + i % 4 * 16 + low] =
        float(sums[i / 4][i % 4] * scale);
}

// The last lane with some `mass` whose share begins at or before `target`, which becomes relative
// to that share.
__device__ inline int lane_holding(float& target, float mass) {
  float end = mass;
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    float before = __shfl_up_sync(WHOLE_WARP, end, step);
    if (threadIdx.x % 32 >= step) end += before;
  }
  float start = __shfl_up_sync(WHOLE_WARP, end, 1);
  if (threadIdx.x % 32 == 0) start = 0;
  int lane = 31 - __clz(__ballot_sync(WHOLE_WARP, mass > 0 && start <= target));
  target -= __shfl_sync(WHOLE_WARP, start, lane);
  return lane;
}

// One block. Each thread looks after four rows' masses, and each warp draws and judges one trial.
// `picks` must be filled with -1.
extern "C" __global__ void __launch_bounds__(SAMPLE / 4, 1)
choose_centres(const float* costs, const float* first_masses, const float* first_weights,
               const float* draws, int trials, int most, float least_mass, int* picks) {
  constexpr int WARPS = SAMPLE / 128;
  __shared__ Quad<float> masses[SAMPLE / 4], weights[SAMPLE / 4];
  __shared__ float totals[WARPS], gains[WARPS];
  __shared__ int drawn[WARPS];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  auto add = [](float a, float b) { return a + b; };
  auto quads = [](const float* values) { return reinterpret_cast<const Quad<float>*>(values); };
  auto total_of = [](const Quad<float>& q) { return q.at[0] + q.at[1] + q.at[2] + q.at[3]; };
  Quad<float> mass = quads(first_masses)[threadIdx.x], weight = quads(first_weights)[threadIdx.x];
  weights[threadIdx.x] = weight;
  for (int step = 0; step < most; ++step) {
    float draw = warp < trials ? draws[step * trials + warp] : 0;
    float own_total = warp_reduce(total_of(mass), add);
    masses[threadIdx.x] = mass;
    if (lane == 0) totals[warp] = own_total;
    __syncthreads();
    float part = lane < WARPS ? totals[lane] : 0, total = warp_reduce(part, add);
    if (step > 0 && total <= least_mass) return;
    if (warp < trials) {
      float target = draw * total, gain = 0;
      int quad = 32 * lane_holding(target, part);
      quad += lane_holding(target, total_of(masses[quad + lane]));
      int place = lane_holding(target, lane < 4 ? masses[quad].at[lane] : 0);
      int row = 4 * quad + place;
#pragma unroll
      for (int i = 0; i < SAMPLE / 128; ++i) {
        int at = 32 * i + lane;
        Quad<float> cost = quads(costs + row * SAMPLE)[at], m = masses[at], w = weights[at];
#pragma unroll
        for (int j = 0; j < 4; ++j) gain += fmaxf(m.at[j] - w.at[j] * cost.at[j], 0);
      }
      gain = warp_reduce(gain, add) - masses[quad].at[place] * (1 - 1 / weights[quad].at[place]);
      if (lane == 0) gains[warp] = gain, drawn[warp] = row;
    }
    __syncthreads();
    int best = 0;
    for (int trial = 1; trial < trials; ++trial)
      if (gains[trial] > gains[best]) best = trial;
    Quad<float> cost = quads(costs + drawn[best] * SAMPLE)[threadIdx.x];
#pragma unroll
    for (int j = 0; j < 4; ++j) mass.at[j] = fminf(mass.at[j], weight.at[j] * cost.at[j]);
    if (threadIdx.x == 0) picks[step] = drawn[best];
  }
}
