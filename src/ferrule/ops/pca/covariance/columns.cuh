// Reading a matrix by columns, one to a thread, in stages of 32 rows.
#pragma once
#include "subwarp.cuh"

constexpr int STAGE_ROWS = 32;

// `Real` holds every stored value exactly.
#if NEEDS_DOUBLE
using Real = double;
#else
using Real = float;
#endif

__device__ inline Real real(Float16 value) { return half_to_float(value.bits); }
__device__ inline Real real(BFloat16 value) { return __uint_as_float(unsigned(value.bits) << 16); }

template <class T>
__device__ inline Real real(T value) {
  return Real(value);
}

// One column's values in one stage, and a bit for each row that counts.
struct Stage {
  Element stored[STAGE_ROWS];
  unsigned present;

  __device__ bool whole() const { return present == ~0u; }

  // `valid` has a word for each stage, or is null if all rows count.
  __device__ void load(const Element* column, int rows, int width, const unsigned* valid,
                       int stage) {
    int left = rows - stage * STAGE_ROWS;
    present = valid ? valid[stage] : left >= STAGE_ROWS ? ~0u : (1u << left) - 1;
    unsigned stride = width * sizeof(Element);
    const u8* first = reinterpret_cast<const u8*>(column) + u64(stage) * STAGE_ROWS * stride;
    auto at = [=](unsigned row) {
      return *reinterpret_cast<const Element*>(first + u64(row) * stride);
    };
    if (left >= STAGE_ROWS) {
#pragma unroll
      for (int row = 0; row < STAGE_ROWS; ++row) stored[row] = at(row);
    } else {
#pragma unroll
      for (int row = 0; row < STAGE_ROWS; ++row) stored[row] = at(min(row, left - 1));
    }
  }
};

// The stages of share `part` of `parts`.
struct Share {
  int first, end;

  __device__ Share(int rows, int part, int parts) {
    i64 stages = (rows + STAGE_ROWS - 1) / STAGE_ROWS;
    first = stages * part / parts, end = stages * (part + 1) / parts;
  }
};
