// Names and conversions that every kernel may use. Including cuda_fp16.h would slow each compile.
#pragma once

using int8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using i64 = long long;
using u64 = unsigned long long;

// For vectors of packed bits, the bytes in a line of their codes (see tiles.cuh). Otherwise 0.
#ifndef PACKED
#define PACKED 0
#endif

constexpr unsigned WHOLE_WARP = 0xffffffffu;

__device__ inline float infinity() { return __int_as_float(0x7f800000); }

__device__ inline unsigned shared_address(const void* pointer) {
  return unsigned(__cvta_generic_to_shared(pointer));
}

__device__ inline void prefetch_to_l2(const void* pointer) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(pointer));
}

// The four bytes from `at`, a multiple of four, of a vector of `width` bytes. Zeros past its end.
__device__ inline unsigned word_at(const void* vector, int width, int at) {
  const u8* bytes = static_cast<const u8*>(vector) + at;
  if (at + 4 <= width && u64(bytes) % 4 == 0) return *reinterpret_cast<const unsigned*>(bytes);
  unsigned word = 0;
#pragma unroll
  for (int j = 0; j < 4; ++j)
    if (at + j < width) word |= unsigned(bytes[j]) << 8 * j;
  return word;
}

__device__ inline float half_to_float(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ inline u16 float_to_half(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
