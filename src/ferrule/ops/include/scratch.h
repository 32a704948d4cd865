// Hands out parts of the working memory that Python gives a kernel.
#pragma once
#include "base.h"

// A kernel lays its arrays out in one function. Run on address 0, it also tells their size.
typedef u64 Scratch;

INLINE void* take_bytes(Scratch* scratch, i64 bytes) {
  u64 start = (*scratch + CACHE_LINE - 1) & -(u64)CACHE_LINE;
  *scratch = start + bytes;
  return (void*)start;
}

#define TAKE(scratch, type, count) ((type*)take_bytes(scratch, (i64)sizeof(type) * (count)))

// For a layout that began at 0. Real memory may begin anywhere in a cache line.
INLINE i64 scratch_bytes(Scratch end) { return end + CACHE_LINE; }
