// Estimates costs on tensor cores: of all centroids for each query, or of a list for its visitors,
// which are the queries that probe it.
//
// A list holds its rows less their centroid, and a block subtracts it from each visitor too.
// So errors are small beside distances within the list, however far it lies from the others.
//
// A product ignores the order of its terms, so a lane uses 16 consecutive bytes of a vector where
// a fragment expects scattered ones. Rows thus go from global memory straight to the tensor cores.
#include "probes.cuh"
#include "ptx_mma.cuh"

// CODES is one of these. Product codes are looked up a word at a time where their parts allow it.
#define CENTROIDS 0
#define FLAT 1
#define PRODUCT_WORDS 2
#define PRODUCT_BYTES 3

#if CODES == CENTROIDS
using Sum = float;
constexpr int ELEMENT_BYTES = 2;
#else
using Sum = int;
constexpr int ELEMENT_BYTES = 1;
#endif

constexpr int TILE = 64;  // the most queries in a block
constexpr int STEP = 64;  // the bytes of each vector that a warp multiplies at a time

struct alignas(16) Visitor {
  float offset, gain;
  int query, first_group;
};

struct ListCodes {
  const u8* codes;
  const u8* codebook;  // of product codes: 256 entries, each as long as a vector
  int bytes, width, parts;

  __device__ uint4 load(i64 row, int at) const {
#if CODES <= FLAT
    return __ldg(reinterpret_cast<const uint4*>(codes + row * bytes + at));
#else
    unsigned words[4] = {};
#pragma unroll
    for (int i = 0; i < 16; i += CODES == PRODUCT_WORDS ? 4 : 1) {
      int part = min(unsigned((at + i) * parts) / width, parts - 1u);
      const u8* entry = codebook + __ldg(codes + row * parts + part) * bytes + at + i;
      if (CODES == PRODUCT_WORDS) words[i / 4] = __ldg(reinterpret_cast<const unsigned*>(entry));
      else words[i / 4] |= unsigned(__ldg(entry)) << i % 4 * 8;
    }
    return make_uint4(words[0], words[1], words[2], words[3]);
#endif
  }
};

__device__ inline void store_quantized(u8* target, float4 x, float multiplier) {
#if CODES == CENTROIDS
  auto half = [&](float value) { return unsigned(float_to_half(value * multiplier)); };
  *reinterpret_cast<uint2*>(target) =
      make_uint2(half(x.x) | half(x.y) << 16, half(x.z) | half(x.w) << 16);
#else
  // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits, with no conversion.
  auto bits = [&](float value) { return __float_as_uint(fmaf(value, multiplier, 0x1.8p23f)); };
  *reinterpret_cast<unsigned*>(target) = __byte_perm(
      __byte_perm(bits(x.x), bits(x.y), 0x40), __byte_perm(bits(x.z), bits(x.w), 0x40), 0x5410);
#endif
}

// Sixteen lanes quantize one query into shared memory. Its first 512 elements are read only once.
__device__ inline void quantize_visitor(bool inner_product, const float* query,
                                        const float* centroid, int padded, u8* target,
                                        Visitor& visitor) {
  constexpr int HELD = 8;
  unsigned subwarp = 0xffffu << (threadIdx.x & 16);
  int first = threadIdx.x % 16 * 4;
  float offset = 0, peak = 0x1p-100f;
  auto load = [&](const float* vector, int at) {
    return __ldg(reinterpret_cast<const float4*>(vector + at));
  };
  auto shifted = [&](float4 x, int at, float& sum) {
    float4 c = CODES == CENTROIDS ? make_float4(0, 0, 0, 0) : load(centroid, at);
    if (!inner_product) c = x = make_float4(x.x - c.x, x.y - c.y, x.z - c.z, x.w - c.w);
    sum += x.x * c.x + x.y * c.y + x.z * c.z + x.w * c.w;
    peak = fmaxf(fmaxf(peak, fmaxf(fabsf(x.x), fabsf(x.y))), fmaxf(fabsf(x.z), fabsf(x.w)));
    return x;
  };

  float4 held[HELD];
#pragma unroll
  for (int i = 0; i < HELD; ++i) held[i] = load(query, min(first + 64 * i, padded - 4));
#pragma unroll
  for (int i = 0; i < HELD; ++i)
    if (64 * i < padded) held[i] = shifted(held[i], first + 64 * i, offset);
  for (int at = first + 64 * HELD; at < padded; at += 64) shifted(load(query, at), at, offset);
  for (int step = 8; step > 0; step /= 2) {
    offset += __shfl_xor_sync(subwarp, offset, step);
    peak = fmaxf(peak, __shfl_xor_sync(subwarp, peak, step));
  }
  if (first == 0) visitor.offset = inner_product ? -offset : offset / 2, visitor.gain = peak / 127;

  float multiplier = 127 / peak;
#pragma unroll
  for (int i = 0; i < HELD; ++i)
    if (64 * i < padded)
      store_quantized(target + (first + 64 * i) * ELEMENT_BYTES, held[i], multiplier);
  for (int at = first + 64 * HELD; at < padded; at += 64)
    store_quantized(target + at * ELEMENT_BYTES, shifted(load(query, at), at, offset), multiplier);
}

// A warp's products of 32 rows with `count` queries. Lane l gets the rows 4 * (l / 4) + r, and the
// queries 8 * n + 2 * (l % 4) + b, in sums[n][2 * r + b].
__device__ inline void multiply(Sum (&sums)[TILE / 8][8], const ListCodes& rows, int first,
                                int last, const u8* queries, int pitch, int count) {
  int lane = threadIdx.x % 32, own = first + lane / 4 * 4, at = lane % 4 * 16;
  uint4 coming[4];
#pragma unroll
  for (int r = 0; r < 4; ++r) coming[r] = rows.load(min(own + r, last), at);
#pragma unroll 1
  for (; at < rows.bytes; at += STEP) {
    unsigned parts[2][2][4];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      parts[r / 2][0][r % 2] = coming[r].x, parts[r / 2][0][r % 2 + 2] = coming[r].y;
      parts[r / 2][1][r % 2] = coming[r].z, parts[r / 2][1][r % 2 + 2] = coming[r].w;
      if (at + STEP < rows.bytes) coming[r] = rows.load(min(own + r, last), at + STEP);
    }
#pragma unroll
    for (int n = 0; n < TILE / 8; ++n) {
      if (8 * n >= count) break;
      const u8* query = queries + min(8 * n + lane / 4, count - 1) * pitch;
      uint4 words = *reinterpret_cast<const uint4*>(query + at);
#pragma unroll
      for (int m = 0; m < 2; ++m) warp_product(sums[n] + 4 * m, parts[m][0], words.x, words.y);
#pragma unroll
      for (int m = 0; m < 2; ++m) warp_product(sums[n] + 4 * m, parts[m][1], words.z, words.w);
    }
  }
}

// Block x takes a tile of queries for the centroids, else visit x, or without `visits` probe x.
// The blocks along y share its rows.
extern "C" __global__ void __launch_bounds__(256, CODES <= FLAT ? 2 : 1)
list_scan(int metric, const float* queries, int query_count, int padded, int tile,
          const float* centroids, const int* starts, int lists, const void* codes,
          const void* terms, const void* codebook, int width, int parts, const void* all_probes,
          int probes_each, const void* visits, const int* ordered, float* costs, int capacity) {
  extern __shared__ uint4 query_words[];
  __shared__ Visitor visitors[TILE];
  u8* quantized = reinterpret_cast<u8*>(query_words);
  const Probe* probes = static_cast<const Probe*>(all_probes);
  ListCodes rows{static_cast<const u8*>(codes), static_cast<const u8*>(codebook),
                 padded * ELEMENT_BYTES, width, parts};
  int pitch = rows.bytes | STEP;  // an odd number of steps, which avoids bank conflicts

  int index = blockIdx.x;
  Visit visit = CODES == CENTROIDS ? Visit{0, index * tile, min(tile, query_count - index * tile)}
                : visits           ? static_cast<const Visit*>(visits)[index]
                                   : Visit{probes[index].list, index, 1};
  if (visit.list < 0 || visit.count == 0) return;
  int begin = CODES == CENTROIDS ? 0 : starts[visit.list];
  int end = CODES == CENTROIDS ? lists : starts[visit.list + 1];
  if (begin + blockIdx.y * blockDim.x >= end) return;

  if (threadIdx.x < visit.count) {
    int own = visit.first + threadIdx.x;
    if (CODES != CENTROIDS && visits) own = ordered[own];
    visitors[threadIdx.x].query = CODES == CENTROIDS ? own : own / (probes_each + 1);
    visitors[threadIdx.x].first_group = CODES == CENTROIDS ? 0 : probes[own].first_group;
  }
  __syncthreads();
  for (int i = threadIdx.x / 16; i < visit.count; i += blockDim.x / 16)
    quantize_visitor(is_product(metric), queries + i64(visitors[i].query) * padded,
                     centroids + i64(visit.list) * padded, padded, quantized + i * pitch,
                     visitors[i]);
  __syncthreads();

  int lane = threadIdx.x % 32, warps = blockDim.x / 32;
  for (int group = blockIdx.y * warps + threadIdx.x / 32; group < groups_for(end - begin);
       group += gridDim.y * warps) {
    int first = begin + group * GROUP;
    CodeTerms own{infinity(), 0};
    if (first + lane < end) own = static_cast<const CodeTerms*>(terms)[first + lane];
    Sum sums[TILE / 8][8] = {};
    multiply(sums, rows, first, end - 1, quantized, pitch, visit.count);

    float bias[4], gain[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      bias[r] = __shfl_sync(WHOLE_WARP, own.bias, lane / 4 * 4 + r);
      gain[r] = __shfl_sync(WHOLE_WARP, own.gain, lane / 4 * 4 + r);
    }
#pragma unroll
    for (int column = 0; column < TILE / 4; ++column) {
      int n = column / 2, b = column % 2, i = 8 * n + 2 * (lane % 4) + b;
      if (8 * n >= visit.count) break;
      Visitor visitor = visitors[min(i, visit.count - 1)];
      float cost[4];
#pragma unroll
      for (int r = 0; r < 4; ++r)
        cost[r] = visitor.offset + bias[r] - visitor.gain * gain[r] * float(sums[n][2 * r + b]);
      float least = fminf(fminf(cost[0], cost[1]), fminf(cost[2], cost[3]));
#pragma unroll
      for (int step = 4; step < 32; step *= 2)
        least = fminf(least, __shfl_xor_sync(WHOLE_WARP, least, step));
      if (i >= visit.count) continue;
      float* target = costs + i64(visitor.query) * capacity * (GROUP + 1);
      int place = visitor.first_group + group;
      // Few costs are read again, so they should not push queries and codes out of the cache.
      __stcs(reinterpret_cast<float4*>(target + place * GROUP) + lane / 4,
             make_float4(cost[0], cost[1], cost[2], cost[3]));
      if (lane < 4) target[capacity * GROUP + place] = least;
    }
  }
}
