// The best k of each row: a sorted list for each segment of a row, then merges of those lists.
#include "ranking.cuh"

constexpr int IN_FLIGHT = 16;
constexpr int STRIP = 32 * IN_FLIGHT;  // the columns that a warp reads at a time, as in plan.py

// One block reads one segment of `strips` strips, once. Items that reach the threshold collect in
// shared memory; when its `room` is used up, all but about `length` go and the threshold rises.
// Strips are taken `hop` apart, so that it rises as quickly on sorted rows as on random ones.
extern "C" __global__ void __launch_bounds__(512, 2)
select_best(const void* scores, i64 width, bool largest, int segments, int strips, int hop,
            int length, int room, void* lists) {
  extern __shared__ Item items[];
  __shared__ int filled;
  const Bits* row = static_cast<const Bits*>(scores) + blockIdx.x / segments * width;
  i64 start = i64(blockIdx.x % segments) * strips * STRIP + threadIdx.x % 32;
  int warp = threadIdx.x / 32, warps = blockDim.x / 32;
  int strip = unsigned(warp * hop) % strips, stride = unsigned(warps * hop) % strips;
  if (threadIdx.x == 0) filled = 0;
  __syncthreads();

  Item threshold = Item::filler();
  for (int taken = 0; taken < strips; taken += warps) {
    i64 first = start + i64(strip) * STRIP;
    int left = taken + warp < strips ? int(max(i64(0), min(width - first, i64(STRIP)))) : 0;
    strip += stride - (strip + stride >= strips ? strips : 0);
    Bits stored[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) stored[i] = 32 * i < left ? row[first + 32 * i] : 0;
    Key keys[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) keys[i] = key_of(stored[i], largest);

    unsigned waiting = (1u << (left + 31) / 32) - 1;
    while (true) {
      auto [column, key] = threshold;
      int last_tie = column < first ? -1 : min(column - unsigned(first), unsigned(STRIP));
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; ++i)
        if (keys[i] > key || (keys[i] == key && 32 * i > last_tie)) waiting &= ~(1u << i);
      if (waiting) {
        int place = atomicAdd(&filled, __popc(waiting));
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i)
          if (waiting >> i & 1 && place < room)
            items[place++] = Item{unsigned(first) + 32 * i, keys[i]}, waiting ^= 1u << i;
      }
      if (!__syncthreads_or(waiting)) break;
      threshold = find_threshold(items, room, length, length + length / 8);
      keep_up_to(threshold, items, room, &filled);
    }
  }

  int count = filled;
  if (count > max(length, 64)) {
    keep_up_to(find_threshold(items, count, length, length), items, count, &filled);
    count = length;
  }
  sort(items, count);
  Item* list = static_cast<Item*>(lists) + i64(blockIdx.x) * length;
  for (int i = threadIdx.x; i < length; i += blockDim.x)
    list[i] = i < count ? items[i] : Item::filler();
}

// Merges each row's `count` lists in pairs, and cuts them to `merged_length`. One thread places one
// item, by counting those before it in the other list. An odd list's partner is all fillers.
extern "C" __global__ void __launch_bounds__(256)
merge_lists(const void* lists, i64 rows, int count, i64 length, void* merged, i64 merged_length) {
  i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x, pairs = (count + 1) / 2;
  i64 index = thread % length, pair = thread / length / 2, row = pair / pairs;
  if (row >= rows) return;
  int own = thread / length % (2 * pairs), other = own ^ 1;
  const Item* of_row = static_cast<const Item*>(lists) + row * count * length;
  Item item = own < count ? of_row[own * length + index] : Item::filler();
  i64 low = 0, high = other < count ? length : 0;
  while (low < high) {
    i64 middle = (low + high) / 2;
    Item rival = of_row[other * length + middle];
    if (own < other ? rival < item : !(item < rival)) low = middle + 1;
    else high = middle;
  }
  if (index + low < merged_length)
    static_cast<Item*>(merged)[pair * merged_length + index + low] = item;
}

// Turns each row's one list into k columns and scores. A row that is `unreadable` or holds a NaN
// gets only padding; `first_nans` gets the NaN's column, or -1, and `any_nan` is set.
extern "C" __global__ void __launch_bounds__(256)
write_best(const void* scores, i64 rows, i64 width, const void* lists, i64 length,
           const u8* unreadable, i64 k, u64 padding, i64* columns, void* values, i64* first_nans,
           int* any_nan) {
  i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x, row = thread / k, rank = thread % k;
  if (row >= rows) return;
  const Item* list = static_cast<const Item*>(lists) + row * length;
  bool has_nan = INFINITY_BITS != 0 && list[0].key == 0;
  if (rank == 0) first_nans[row] = has_nan ? i64(list[0].column) : -1;
  if (rank == 0 && has_nan) *any_nan = 1;
  bool padded = rank >= length || has_nan || (unreadable && unreadable[row]);
  i64 column = padded ? -1 : i64(list[rank].column);
  columns[thread] = column;
  static_cast<Bits*>(values)[thread] =
      column < 0 ? Bits(padding) : static_cast<const Bits*>(scores)[row * width + column];
}
