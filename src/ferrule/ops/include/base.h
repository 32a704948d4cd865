// What every CPU kernel starts from. The code is freestanding: no C library and no allocation.
#pragma once

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;

// Marks a function that Python calls. ops/native/binding.py reads its signature from the source.
#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

#define INLINE static inline __attribute__((always_inline, unused))
#define UNROLL _Pragma("clang loop unroll(full)")
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define INFINITY __builtin_inff()

// For numbers or vectors of one type. Given one NaN, they return the other argument.
#define MIN(a, b) __builtin_elementwise_min(a, b)
#define MAX(a, b) __builtin_elementwise_max(a, b)
#define ABS(a) __builtin_elementwise_abs(a)

enum { CACHE_LINE = 64 };

INLINE i64 ceil_div(i64 count, i64 size) { return (count + size - 1) / size; }
INLINE i64 round_up(i64 count, i64 size) { return ceil_div(count, size) * size; }

INLINE void prefetch(const void* start, i64 bytes) {
  for (i64 at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch((const char*)start + at);
}
