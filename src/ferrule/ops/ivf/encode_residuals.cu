// Encodes what is left of rows once their centroid is taken away: the residuals.
//
// Codes give a residual's direction only. Its gain makes the estimate right for a query that equals
// the row, so the error shrinks with the distance, and near rows get the best estimates.
#include "probes.cuh"

__device__ inline i64 warp_index() { return (i64(blockIdx.x) * blockDim.x + threadIdx.x) / 32; }

__device__ inline float warp_sum(float value) {
  return warp_reduce(value, [](float a, float b) { return a + b; });
}

// One warp per row. Replaces it with the direction of its residual, and notes the length.
extern "C" __global__ void to_directions(float* placed, int padded, int count, const int* labels,
                                         const float* centroids, float* lengths) {
  i64 index = warp_index();
  if (index >= count) return;
  float* row = placed + index * padded;
  const float* centroid = centroids + i64(labels[index]) * padded;
  float squared = 0;
  for (int i = threadIdx.x % 32; i < padded; i += 32)
    squared += (row[i] - centroid[i]) * (row[i] - centroid[i]);
  float length = sqrtf(warp_sum(squared)), shrink = length > 0 ? 1 / length : 0;
  for (int i = threadIdx.x % 32; i < padded; i += 32) row[i] = (row[i] - centroid[i]) * shrink;
  if (threadIdx.x % 32 == 0) lengths[index] = length;
}

// One warp per row.
extern "C" __global__ void quantize_directions(const float* directions, int padded, int count,
                                               int8* codes) {
  i64 index = warp_index();
  if (index >= count) return;
  const float* direction = directions + index * padded;
  float peak = 0x1p-20f;
  for (int i = threadIdx.x % 32; i < padded; i += 32) peak = fmaxf(peak, fabsf(direction[i]));
  peak = warp_reduce(peak, [](float a, float b) { return fmaxf(a, b); });
  for (int i = threadIdx.x % 32; i < padded; i += 32)
    codes[index * padded + i] = __float2int_rn(direction[i] * (127 / peak));
}

// One thread per row along x, and a part of the vector for each y. `entries` is width x 256.
extern "C" __global__ void __launch_bounds__(128)
nearest_entries(const float* directions, int padded, int count, const float* entries, int width,
                u8* codes) {
  constexpr int AT_ONCE = 32;
  i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index >= count) return;
  int part = blockIdx.y, parts = gridDim.y, best = 0;
  int begin = (part * width + parts - 1) / parts, end = ((part + 1) * width + parts - 1) / parts;
  float least = infinity();
  for (int first = 0; first < 256; first += AT_ONCE) {
    float squares[AT_ONCE] = {};
    for (int i = begin; i < end; ++i) {
      float value = directions[index * padded + i];
#pragma unroll
      for (int e = 0; e < AT_ONCE; e += 4) {
        float4 four = __ldg(reinterpret_cast<const float4*>(entries + i * 256 + first + e));
        float gaps[4] = {value - four.x, value - four.y, value - four.z, value - four.w};
#pragma unroll
        for (int j = 0; j < 4; ++j) squares[e + j] = fmaf(gaps[j], gaps[j], squares[e + j]);
      }
    }
#pragma unroll
    for (int e = 0; e < AT_ONCE; ++e)
      if (squares[e] < least) least = squares[e], best = first + e;
  }
  codes[index * parts + part] = best;
}

// One warp per row. Without a `codebook`, the codes are the quantized direction itself.
extern "C" __global__ void find_terms(int metric, const float* directions, const float* lengths,
                                      int padded, int count, const void* codes,
                                      const int8* codebook, int width, int parts, void* terms) {
  i64 index = warp_index();
  if (index >= count) return;
  float along = 0, squared = 0, length = lengths[index];
  const u8* own = static_cast<const u8*>(codes) + index * (codebook ? parts : padded);
  for (int i = threadIdx.x % 32; i < width; i += 32) {
    float code = codebook ? codebook[own[i * parts / width] * padded + i] : int8(own[i]);
    along += code * directions[index * padded + i], squared += code * code;
  }
  // Codes that miss the direction would get a wild gain.
  along = fmaxf(warp_sum(along), fmaxf(sqrtf(warp_sum(squared)) / 4, 1.0f));
  if (threadIdx.x % 32 == 0)
    static_cast<CodeTerms*>(terms)[index] =
        CodeTerms{is_product(metric) ? 0 : length * length / 2, length / along};
}
