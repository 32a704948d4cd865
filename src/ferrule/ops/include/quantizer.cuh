// The int8 and float16 scalar quantizer: turns one vector into codes, and bounds the error.
#pragma once
#include "error_bound.cuh"
#include "subwarp.cuh"
#include "tiles.cuh"

constexpr float LARGEST_CODE = INT8 ? 127 : 16384;

// Any positive multiplier is correct: codes are clamped, and the error is measured, not assumed.
__device__ inline float multiplier_for(float peak) {
  return fminf(fmaxf(LARGEST_CODE / peak, 0x1p-60f), 0x1p60f);
}

__device__ inline Quad<double> centred(Quad<double> quad, const double* centre, int at) {
  Quad<double> c = quad_at(centre, at);
#pragma unroll
  for (int j = 0; j < 4; ++j) quad.at[j] -= c.at[j];
  return quad;
}

// The squared norms of a vector and of what quantizing removed, in code units and rounded up.
struct Squares {
  float norm, error;
};

// The bias is half the squared norm; 2^-60 covers all underflow.
__device__ inline Terms terms_for(Squares squares, float multiplier) {
  float length = __fdiv_ru(__fsqrt_ru(squares.norm), multiplier);
  float error = __fdiv_ru(__fsqrt_ru(squares.error), multiplier);
  error = __fadd_ru(__fmaf_ru(length, float(SLACK), error), 0x1p-60f);
  // One step down from the rounded-up square, and 2^-22 more, is below the true one.
  float lower = __fmaf_rd(fminf(squares.norm, 3e38f), 0.5f - 0x1p-23f, -0x1p-148f);
  float bias = __fdiv_rd(__fdiv_rd(fmaxf(lower, 0.0f), multiplier), multiplier);
  return Terms{bias, __fadd_ru(length, error), error, multiplier};
}

class ScalarQuantizer {
  u8* codes;
  int index, tile, blocks;
  float multiplier;
  double squares = 0, removed_squares = 0;  // in code units

 public:
  // Encodes vector `index` of `codes`, which has `tile` vectors to a tile.
  __device__ ScalarQuantizer(u8* codes, int index, int tile, int blocks, float multiplier)
      : codes(codes), index(index), tile(tile), blocks(blocks), multiplier(multiplier) {}

  // Takes this lane's quad at element `at`, not yet multiplied by `scale`.
  __device__ void add(int at, const Quad<double>& quad, double scale) {
    if (at * CODE_BYTES >= blocks * LINE_BYTES) return;
    u64 packed = 0;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      double value = __dmul_rn(quad.at[j], scale * multiplier), code;
#if INT8
      // Adding 1.5 * 2^52 rounds to an integer and leaves it in the low bits, with no conversion.
      double shifted = __dadd_rn(fmin(fmax(value, -127.0), 127.0), 0x1.8p52);
      code = __dadd_rn(shifted, -0x1.8p52);
      packed |= u64(__double2loint(shifted) & 0xff) << 8 * j;
#else
      // Without subnormal codes, the bound need not know how tensor cores treat them.
      float clamped = fminf(fmaxf(float(value), -2 * LARGEST_CODE), 2 * LARGEST_CODE);
      u16 bits = float_to_half(fabsf(clamped) < 0x1p-14f ? 0 : clamped);
      code = half_to_float(bits);
      packed |= u64(bits) << 16 * j;
#endif
      squares = fma(value, value, squares);
      removed_squares = fma(value - code, value - code, removed_squares);
    }
    u8* target = codes + code_offset(index, at * CODE_BYTES, tile, blocks);
    if (INT8) *reinterpret_cast<unsigned*>(target) = unsigned(packed);
    else *reinterpret_cast<u64*>(target) = packed;
  }

  // The whole subwarp calls these.
  __device__ Squares sum_up() const {
    return {__double2float_ru(subwarp_sum(squares) * (1 + SLACK)),
            __double2float_ru(subwarp_sum(removed_squares) * (1 + SLACK))};
  }

  __device__ Terms finish() const { return terms_for(sum_up(), multiplier); }
};

// What the tensor cores' own rounding adds to a query's error, per unit of its norm.
__device__ inline float accumulation_error(int blocks) {
  return INT8 ? 0 : (blocks * (LINE_BYTES / CODE_BYTES) + 16) * 0x1.1p-22f;
}
