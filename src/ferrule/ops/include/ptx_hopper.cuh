// The Hopper instructions behind the scan: barriers, bulk copies (TMA) and warpgroup products.
#pragma once
#include "ptx_common.cuh"

__device__ inline void barrier_init(unsigned barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Makes initialised barriers visible to the copy engine.
__device__ inline void barrier_publish() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Makes this thread's writes to global memory visible to the copy engine.
__device__ inline void writes_publish() {
  __threadfence();
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

__device__ inline void barrier_arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives, and keeps the phase open until `bytes` have been copied.
__device__ inline void barrier_expect(unsigned barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

__device__ inline void barrier_wait(unsigned barrier, int parity) {
  int done;
  do {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
        "selp.b32 %0, 1, 0, p; }"
        : "=r"(done)
        : "r"(barrier), "r"(parity)
        : "memory");
  } while (!done);
}

__device__ inline void bulk_copy(unsigned target, const void* source, int bytes, unsigned barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(target), "l"(source), "r"(bytes), "r"(barrier)
      : "memory");
}

// For data that is read once, and should not push anything else out of the L2 cache.
__device__ inline void bulk_copy_once(unsigned target, const void* source, int bytes,
                                      unsigned barrier) {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1], %2, [%3], %4;" ::"r"(target),
      "l"(source), "r"(bytes), "r"(barrier), "l"(policy)
      : "memory");
}

template <int COUNT>
__device__ inline void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
__device__ inline void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// Describes lines of 128, 64 or 32 bytes under the swizzle of that size, in groups of eight.
__device__ inline u64 matrix_descriptor(unsigned address, int line = 128) {
  u64 swizzle = line == 128 ? 1 : line == 64 ? 2 : 3;
  return u64((address & 0x3ffff) >> 4) | u64(1) << 16 | u64(8 * line >> 4) << 32 | swizzle << 62;
}

__device__ inline void products_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void products_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING>
__device__ inline void products_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// The compiler does not know that products finish late; this keeps reads behind the wait.
__device__ inline void pin(int& sum) { asm volatile("" : "+r"(sum)::"memory"); }
__device__ inline void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }

#define SUM_REGISTERS \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, " \
  "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, " \
  "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, " \
  "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, " \
  "%70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, " \
  "%87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, " \
  "%104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, " \
  "%118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define SUMS_4(c, i) c(sums[i]), c(sums[i + 1]), c(sums[i + 2]), c(sums[i + 3])
#define SUMS_16(c, i) SUMS_4(c, i), SUMS_4(c, i + 4), SUMS_4(c, i + 8), SUMS_4(c, i + 12)
#define SUMS_64(c, i) SUMS_16(c, i), SUMS_16(c, i + 16), SUMS_16(c, i + 32), SUMS_16(c, i + 48)

#if PACKED
#define INTEGER_PRODUCT "m64n256k256.s32.b1.b1.and.popc"
#else
#define INTEGER_PRODUCT "m64n256k32.s32.s8.s8"
#endif

// 64 queries x 256 rows over 32 bytes of int8, or of bits.
__device__ inline void warpgroup_product(int (&sums)[128], u64 queries, u64 rows, int accumulate) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %130, 0; "
      "wgmma.mma_async.sync.aligned." INTEGER_PRODUCT " {" SUM_REGISTERS "}, %128, %129, p; }"
      : SUMS_64("+r", 0), SUMS_64("+r", 64)
      : "l"(queries), "l"(rows), "r"(accumulate));
}

// 64 queries x 256 rows over 32 bytes of float16.
__device__ inline void warpgroup_product(float (&sums)[128], u64 queries, u64 rows,
                                         int accumulate) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %130, 0; "
      "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {" SUM_REGISTERS
      "}, %128, %129, p, 1, 1, 0, 0; }"
      : SUMS_64("+f", 0), SUMS_64("+f", 64)
      : "l"(queries), "l"(rows), "r"(accumulate));
}

// Two warpgroups take turns: one waits at a numbered barrier until the other has passed it.
__device__ inline void await_turn(int barrier) {
  asm volatile("bar.sync %0, 256;" ::"r"(barrier) : "memory");
}

__device__ inline void pass_turn(int barrier) {
  asm volatile("bar.arrive %0, 256;" ::"r"(barrier) : "memory");
}
