// Multiplies each tile of visitors by the members of the list that they visit, and notes the pairs
// that may be within the radius.
#include "bounds.cuh"
#include "mainloop.cuh"

struct Meeting {
  const int* slots;
  const int* filled;
  const int* tile_lists;
  const int* visitor_rows;
  const Score* visitor_lows;
  const u16* visitor_labels;  // only if the visitors are the members
  const int* starts;
  const int* member_rows;
  const Score* member_lows;
  int* pair_visitors;
  int* pair_members;
  u64* found;  // keeps rising past the capacity, which is how an overflow is seen
  int capacity;
  float threshold;  // half the squared radius
};

__device__ inline float limit_of(float threshold, float low) { return __fadd_ru(threshold, -low); }

// Two lows and a score add up to less than 2^29: see encode.cu.
__device__ inline int limit_of(float threshold, int low) {
  return int(fminf(threshold, 0x1p29f)) + 1 - low;
}

class PairWriter {
  Score limit;
  int row, start, stop;  // an empty range for a slot without a visitor
  bool at_home;          // where two rows visit each other, so the lower one reports the pair

  __device__ void write(const Meeting& meeting, unsigned bits, int first) {
    for (unsigned left = bits; left; left &= left - 1) {
      int bit = __ffs(left) - 1, place = first + row_of_bit(threadIdx.x, bit);
      if (place < start || place >= stop || (at_home && meeting.member_rows[place] <= row))
        bits &= ~(1u << bit);
    }
    if (!bits) return;
    u64 at = atomicAdd(meeting.found, u64(__popc(bits)));
    if (at + __popc(bits) > meeting.capacity) {
      stop = start;
      return;
    }
    for (; bits; bits &= bits - 1, ++at) {
      int place = first + row_of_bit(threadIdx.x, __ffs(bits) - 1);
      meeting.pair_visitors[at] = row, meeting.pair_members[at] = meeting.member_rows[place];
    }
  }

 public:
  __device__ void begin(const Meeting& meeting, int index, int) {
    int tile = index / TILE_QUERIES, list = meeting.tile_lists[tile];
    bool present = index % TILE_QUERIES < meeting.filled[tile];
    int place = present ? meeting.slots[index] : 0;
    row = meeting.visitor_rows[place];
    limit = limit_of(meeting.threshold, meeting.visitor_lows[place]);
    start = meeting.starts[list], stop = present ? meeting.starts[list + 1] : start;
    at_home = meeting.visitor_labels && meeting.visitor_labels[place] == list;
  }

  __device__ void prefetch(const Meeting&, int) {}
  __device__ void end(const Meeting&) {}

  template <int HALF, int SUMS>
  __device__ void consume(const Meeting& meeting, const Score (&sums)[SUMS], int first_row) {
    const Score* lows = meeting.member_lows + first_row;
    bool any[SUMS / 64];
#pragma unroll
    for (int word = 0; word < SUMS / 64; ++word)
      any[word] = any_within<HALF>(sums, word, lows, limit);
#pragma unroll
    for (int word = 0; word < SUMS / 64; ++word) {
      if (!any[word] || start == stop) continue;
      asm volatile("" ::: "memory");  // the lows are read again, or they would all stay in registers
      write(meeting, rows_within<HALF>(sums, word, lows, limit), first_row + word * WORD_ROWS);
    }
  }
};

extern "C" __global__ void MAINLOOP_BOUNDS
meet_lists(const u8* gathered, const int* slots, const int* filled, const int* tile_lists,
           const int* ranges, int tiles, const int* visitor_rows, const void* visitor_lows,
           const u16* visitor_labels, const u8* member_codes, const int* starts,
           const int* member_rows, const void* member_lows, int member_tiles, int blocks,
           float threshold, int* pair_visitors, int* pair_members, int capacity, u64* found) {
  Mainloop loop{gathered, member_codes, blocks, tiles, 1, 0, 1, 0, member_tiles, ranges};
  Meeting meeting{slots, filled, tile_lists, visitor_rows, static_cast<const Score*>(visitor_lows),
                  visitor_labels, starts, member_rows, static_cast<const Score*>(member_lows),
                  pair_visitors, pair_members, found, capacity, threshold};
  run_mainloop<PairWriter>(loop, meeting);
}
