// Finds rows with equal values, one subwarp per row: a fingerprint proposes, a comparison confirms.
#include "subwarp.cuh"

// Adding zero turns -0 into 0.
__device__ inline u64 bits_of(double value) { return __double_as_longlong(__dadd_rn(value, 0.0)); }

extern "C" __global__ void fingerprint(const void* values, int width, const int* rows, int count,
                                       unsigned* prints) {
  i64 index = subwarp_index();
  if (index >= count) return;
  u64 sum = 0;
  for_each_quad(static_cast<const Element*>(values) + i64(rows[index]) * width, width,
                [&](int at, Quad<double> quad) {
#pragma unroll
                  for (int j = 0; j < 4; ++j) {
                    u64 mixed = bits_of(quad.at[j]) + (at + j) * 0x9e3779b97f4a7c15ull;
                    mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93ull;
                    sum += (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93ull;
                  }
                });
  sum = subwarp_sum(sum);
  if (subwarp_lane() == 0) prints[index] = unsigned(sum >> 32);
}

extern "C" __global__ void compare(const void* values, int width, const int* rows,
                                   const int* others, int count, u8* equal) {
  i64 index = subwarp_index();
  if (index >= count) return;
  const Element* row = static_cast<const Element*>(values) + i64(rows[index]) * width;
  const Element* other = static_cast<const Element*>(values) + i64(others[index]) * width;
  int differences = 0;
  for (int i = subwarp_lane(); i < width; i += LANES)
    differences += double(row[i]) != double(other[i]);
  differences = subwarp_sum(differences);
  if (subwarp_lane() == 0) equal[index] = differences == 0;
}
