// Packed bits are their own codes: a score counts the bits that both vectors have, with no error.
#pragma once
#include "error_bound.cuh"
#include "subwarp.cuh"
#include "tiles.cuh"

// A whole subwarp copies vector `index` of `codes`, which has `tile` vectors to a tile. Over zeros
// and ones, the squared norm is the number of ones.
__device__ inline Terms encode_bits(const void* vector, int width, u8* codes, int index, int tile,
                                    int blocks) {
  int ones = 0;
  for (int at = 4 * subwarp_lane(); at < blocks * LINE_BYTES; at += 4 * LANES) {
    unsigned word = word_at(vector, width, at);
    *reinterpret_cast<unsigned*>(codes + code_offset(index, at, tile, blocks)) = word;
    ones += __popc(word);
  }
  return Terms{0.5f * subwarp_sum(ones), 0, 0, 1};
}
