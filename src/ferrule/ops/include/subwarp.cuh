// Reading stored vectors in float64. A subwarp of LANES threads shares one vector of ELEMENTs.
//
// This file fixes the summation order: lane l adds quads l, l + LANES, ... in turn, and the lanes'
// sums meet in a butterfly. LANES depends on the width alone.
#pragma once
#include "metric.cuh"

struct Float16 {
  u16 bits;
  __device__ explicit operator double() const { return half_to_float(bits); }
};

struct BFloat16 {
  u16 bits;
  __device__ explicit operator double() const { return __uint_as_float(unsigned(bits) << 16); }
};

using Element = ELEMENT;

template <class T>
struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) Quad {
  T at[4];
};

// Float64 vectors of our own are padded with zeros to this length, so they need no edge checks.
__device__ inline int padded_width(int width) { return (width + 127) / 128 * 128; }

__device__ inline Quad<double> quad_at(const double* padded, int index) {
  return *reinterpret_cast<const Quad<double>*>(padded + index);
}

__device__ inline int subwarp_lane() { return threadIdx.x % LANES; }
__device__ inline i64 subwarp_index() {
  return (i64(blockIdx.x) * blockDim.x + threadIdx.x) / LANES;
}
__device__ inline i64 subwarp_count() { return i64(gridDim.x) * blockDim.x / LANES; }

__device__ inline unsigned subwarp_mask() {
  return WHOLE_WARP >> (32 - LANES) << (threadIdx.x % 32 / LANES * LANES);
}

template <class T>
__device__ inline T subwarp_sum(T value) {
#pragma unroll
  for (int step = LANES / 2; step > 0; step /= 2)
    value += __shfl_xor_sync(subwarp_mask(), value, step);
  return value;
}

template <class T>
__device__ inline T subwarp_max(T value) {
#pragma unroll
  for (int step = LANES / 2; step > 0; step /= 2)
    value = max(value, __shfl_xor_sync(subwarp_mask(), value, step));
  return value;
}

// Calls visit(index, quad) for this lane's quads up to the padded width, with zeros past the end.
template <class T, class Visit>
__device__ inline void for_each_quad(const T* vector, int width, Visit visit) {
  constexpr int IN_FLIGHT = 4, STEP = 4 * LANES;
  bool aligned = width % 4 == 0 && u64(vector) % alignof(Quad<T>) == 0;
  int end = padded_width(width);
  for (int first = 4 * subwarp_lane(); first < end; first += IN_FLIGHT * STEP) {
    Quad<T> stored[IN_FLIGHT] = {};
    if (aligned) {
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; ++i)
        if (first + i * STEP < width)
          stored[i] = *reinterpret_cast<const Quad<T>*>(vector + first + i * STEP);
    } else {
#pragma unroll
      for (int i = 0; i < 4 * IN_FLIGHT; ++i) {
        int index = first + i / 4 * STEP + i % 4;
        if (index < width) stored[i / 4].at[i % 4] = vector[index];
      }
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) {
      if (first + i * STEP >= end) break;
      Quad<double> quad;
#pragma unroll
      for (int j = 0; j < 4; ++j) quad.at[j] = double(stored[i].at[j]);
      visit(first + i * STEP, quad);
    }
  }
}

__device__ inline double add_squares(double sum, const Quad<double>& quad) {
#pragma unroll
  for (int j = 0; j < 4; ++j) sum = fma(quad.at[j], quad.at[j], sum);
  return sum;
}

template <class T>
__device__ inline double squared_length(const T* vector, int width) {
  double sum = 0;
  for_each_quad(vector, width, [&](int, Quad<double> quad) { sum = add_squares(sum, quad); });
  return subwarp_sum(sum);
}

// False for NaN and infinity, for lengths whose distances would overflow, and for no direction.
__device__ inline bool is_valid(int metric, double squared) {
  return squared <= 1e300 && (!normalises(metric) || squared >= 1e-290);
}

// Scales a vector to unit length under cosine. One correction step makes the product with the
// reciprocal equal to the correctly rounded quotient, at a fraction of a division's cost.
struct Normaliser {
  bool active;
  double length, reciprocal;

  __device__ Normaliser(bool active, double length)
      : active(active), length(length), reciprocal(active ? 1 / length : 1) {}

  __device__ Quad<double> operator()(Quad<double> quad) const {
    if (active) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        double guess = __dmul_rn(quad.at[j], reciprocal);
        quad.at[j] = fma(fma(-guess, length, quad.at[j]), reciprocal, guess);
      }
    }
    return quad;
  }
};

// Packed bits are not widened: a query's float64 vector holds its words in their place.
__device__ inline void keep_bits(const void* query, int width, double* exact) {
  for (int at = 4 * subwarp_lane(); at < width; at += 4 * LANES)
    reinterpret_cast<unsigned*>(exact)[at / 4] = word_at(query, width, at);
}

__device__ inline int differing_bits(const double* exact, const void* row, int width) {
  int count = 0;
  for (int at = 4 * subwarp_lane(); at < width; at += 4 * LANES)
    count += __popc(reinterpret_cast<const unsigned*>(exact)[at / 4] ^ word_at(row, width, at));
  return subwarp_sum(count);
}

// The one definition of every metric on the GPU. `query` is padded, and normalised under cosine;
// `length` is the row's, and only read under cosine.
template <class T>
__device__ inline double exact_distance(int metric, const double* query, const T* row, int width,
                                        double length) {
  if constexpr (PACKED > 0) return differing_bits(query, row, width);
  Normaliser normalise(normalises(metric), length);
  double sum = 0;
  for_each_quad(row, width, [&](int index, Quad<double> stored) {
    Quad<double> x = normalise(stored), q = quad_at(query, index);
    if (is_product(metric)) {
#pragma unroll
      for (int j = 0; j < 4; ++j) sum = fma(q.at[j], x.at[j], sum);
    } else {
#pragma unroll
      for (int j = 0; j < 4; ++j) x.at[j] -= q.at[j];
      sum = add_squares(sum, x);
    }
  });
  return value_of_sum(metric, subwarp_sum(sum));
}
