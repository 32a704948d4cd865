// What the scan writes about the rows it could not rule out.
//
// Every scanning thread owns one segment of each of its queries' lists, so it appends without
// atomics. Segments are interleaved: entry n of segment s is at n * segments + s. A segment's count
// keeps rising past the capacity, which is how an overflow is seen.
#pragma once
#include "error_bound.cuh"
#include "tiles.cuh"

constexpr int OCTET = 8;  // an entry's rows: one thread's share of 32 neighbouring rows

struct alignas(8) Entry {
  Score score;    // the best of the octet, and so at least that of each row
  unsigned rows;  // the octet's number, then one bit for each row that is kept
};

__device__ inline unsigned octet_number(unsigned first_row, unsigned lane) {
  return first_row / 8 + lane % 4;
}

__device__ inline int position_of(unsigned rows, int bit) {
  int octet = rows >> OCTET;
  return octet / 4 * 32 + bit / 2 * 8 + octet % 4 * 2 + bit % 2;
}
