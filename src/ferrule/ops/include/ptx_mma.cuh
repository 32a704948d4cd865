// Warp-level tensor core instructions, for sm_75 and later.
#pragma once
#include "ptx_common.cuh"

// Turing has smaller products and no asynchronous copy. Tests force this path on newer cards.
#ifndef TURING
#define TURING (__CUDA_ARCH__ < 800)
#endif

__device__ inline void copy_16_bytes(u8* shared_target, const u8* source) {
#if TURING
  *reinterpret_cast<uint4*>(shared_target) = *reinterpret_cast<const uint4*>(source);
#else
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared_target)),
               "l"(source)
               : "memory");
#endif
}

__device__ inline void copies_wait() {
#if !TURING
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Loads four matrices of 8 lines x 16 bytes; lane i points to line i % 8 of matrix i / 8.
__device__ inline void load_matrices(unsigned (&parts)[4], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
               : "r"(address)
               : "memory");
}

// Turing has no AND product of bits, so it multiplies one bit of each byte at a time.
__device__ inline void turing_product(int* sums, unsigned a, unsigned b) {
  constexpr unsigned KEPT = PACKED ? 0x01010101 : ~0u;
#pragma unroll 1
  for (int bit = 0; bit < (PACKED ? 8 : 1); ++bit)
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+r"(sums[0]), "+r"(sums[1])
                 : "r"(a >> bit & KEPT), "r"(b >> bit & KEPT));
}

__device__ inline void turing_product(float* sums, unsigned a0, unsigned a1, unsigned b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a0), "r"(a1), "r"(b));
}

// 16 queries x 8 rows over 32 bytes of int8 or of bits, added to four sums.
__device__ inline void warp_product(int* sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if TURING
  turing_product(sums, a[0], b0);
  turing_product(sums + 2, a[1], b0);
  turing_product(sums, a[2], b1);
  turing_product(sums + 2, a[3], b1);
#elif PACKED
  asm volatile(
      "mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc {%0, %1, %2, %3}, "
      "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

// 16 queries x 8 rows over 32 bytes of float16, added to four sums.
__device__ inline void warp_product(float* sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if TURING
  turing_product(sums, a[0], a[1], b0);
  turing_product(sums, a[2], a[3], b1);
#else
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

// Rounds two floats to float16, in one register.
__device__ inline unsigned two_halves(float low, float high) {
#if TURING
  return float_to_half(low) | unsigned(float_to_half(high)) << 16;
#else
  unsigned both;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
#endif
}

// As __syncthreads(), but warps may meet at it from different places in the code.
__device__ inline void meet_block() { asm volatile("barrier.sync 0;" ::: "memory"); }
