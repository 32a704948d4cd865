// Reading stored vectors of any element type in float64, STEP elements at a time.
#pragma once
#include "simd.h"

// Numbered as in ops/native/binding.py.
enum Element {
  FLOAT32, FLOAT64, FLOAT16, BFLOAT16, INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64
};

// Rows with no gaps between them. Python passes a two-dimensional NumPy array for it.
typedef struct {
  const void* values;
  i64 count;
  i64 width;
  i64 row_bytes;
  int element;
} Matrix;

// The same on every instruction set, because it fixes the order of summation.
enum { STEP = 16 };
typedef VECTOR(double, STEP) Doubles;
typedef VECTOR(float, STEP) Singles;
typedef VECTOR(u32, STEP) SingleBits;
typedef VECTOR(i64, STEP) Longs;
typedef VECTOR(i8, STEP) StepCodes;
typedef VECTOR(u16, STEP) HalfBits;

// Float64 vectors of our own are padded with zeros to this length, so they need no edge checks.
INLINE i64 padded_width(i64 width) { return round_up(width, STEP); }

INLINE const void* row_at(const Matrix* matrix, i64 row) {
  return (const char*)matrix->values + row * matrix->row_bytes;
}

INLINE void prefetch_row(const Matrix* matrix, i64 row) {
  prefetch(row_at(matrix, row), matrix->row_bytes);
}

// The STEP elements from `at`, of which only `count` are read. The others are zeros.
#define LOAD(type, row, at, count)                                                             \
  ({                                                                                           \
    typedef VECTOR(type, STEP) Stored;                                                         \
    typedef bool Flags __attribute__((ext_vector_type(STEP)));                                 \
    const type* start = (const type*)(row) + (at);                                             \
    (count) >= STEP ? *(const Stored*)start                                                    \
                    : __builtin_masked_load(__builtin_bit_cast(Flags, (u16)((1 << (count)) - 1)), \
                                            start, (Stored)0);                                 \
  })

INLINE Singles from_float16(HalfBits stored) {
#if defined(__F16C__) || defined(__aarch64__)
  typedef VECTOR(_Float16, STEP) Halves;
  return CONVERT((Halves)stored, Singles);
#else
  // The product moves the exponent to float32's bias, and normalises subnormal numbers.
  SingleBits bits = CONVERT(stored, SingleBits);
  Singles size = (Singles)((bits & 0x7FFF) << 13) * 0x1p112f;
  SingleBits not_finite = (SingleBits)(size >= 0x1p16f) & 0x7F800000;
  return (Singles)((SingleBits)size | not_finite | (bits & 0x8000) << 16);
#endif
}

INLINE Doubles load_doubles(const void* row, int element, i64 at, i64 count) {
  switch (element) {
    case FLOAT32: return CONVERT(LOAD(float, row, at, count), Doubles);
    case FLOAT64: return LOAD(double, row, at, count);
    case FLOAT16: return CONVERT(from_float16(LOAD(u16, row, at, count)), Doubles);
    case BFLOAT16:
      return CONVERT((Singles)(CONVERT(LOAD(u16, row, at, count), SingleBits) << 16), Doubles);
    case INT8: return CONVERT(LOAD(i8, row, at, count), Doubles);
    case UINT8: return CONVERT(LOAD(u8, row, at, count), Doubles);
    case INT16: return CONVERT(LOAD(i16, row, at, count), Doubles);
    case UINT16: return CONVERT(LOAD(u16, row, at, count), Doubles);
    case INT32: return CONVERT(LOAD(i32, row, at, count), Doubles);
    case UINT32: return CONVERT(LOAD(u32, row, at, count), Doubles);
    case INT64: return CONVERT(LOAD(i64, row, at, count), Doubles);
    default: return CONVERT(LOAD(u64, row, at, count), Doubles);
  }
}

// Runs the statement with `at`, and with `step` as the row's elements from there.
#define FOR_EACH_STEP(row, element, width, ...)                 \
  do {                                                          \
    i64 at = 0;                                                 \
    for (; at + STEP <= (width); at += STEP) {                  \
      Doubles step = load_doubles(row, element, at, STEP);      \
      __VA_ARGS__;                                              \
    }                                                           \
    if (at < (width)) {                                         \
      Doubles step = load_doubles(row, element, at, (width) - at); \
      __VA_ARGS__;                                              \
    }                                                           \
  } while (0)

INLINE Doubles doubles_at(const double* padded, i64 at) { return *(const Doubles*)(padded + at); }

// The lanes' sums meet in a fixed tree.
INLINE double sum_lanes(Doubles sums) {
  auto eight = sums.lo + sums.hi;
  auto four = eight.lo + eight.hi;
  auto two = four.lo + four.hi;
  return two.x + two.y;
}
