// Makes a matrix of another library's columns. Those are given by address, because each launch is
// waited for. A bitmap is Arrow's, in which a set bit is a valid slot; without one, all are valid.
#include "ptx_common.cuh"

enum Finding { ANY_UNREADABLE, FIRST_START, ROUNDED_INTEGER };

__device__ inline bool is_null(u64 bitmap, i64 bit) {
  return bitmap && !(reinterpret_cast<const u8*>(bitmap)[bit >> 3] >> (bit & 7) & 1);
}

// Flags each list that is null, holds a null or is not `length` long. One thread per list.
extern "C" __global__ void flag_lists(u64 offsets, u64 list_bitmap, i64 first_list_bit,
                                      u64 value_bitmap, i64 first_value_bit, i64 rows, int length,
                                      u8* unreadable, i64* found) {
  const int* starts = reinterpret_cast<const int*>(offsets);
  i64 row = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  i64 start = starts[row];
  if (row == 0) found[FIRST_START] = start;
  bool flawed = starts[row + 1] - start != length || is_null(list_bitmap, first_list_bit + row);
  for (int i = 0; value_bitmap && !flawed && i < length; ++i)
    flawed = is_null(value_bitmap, first_value_bit + start + i);
  unreadable[row] = flawed;
  if (flawed) found[ANY_UNREADABLE] = 1;
}

// Copies the first `width` values of each list, or zeros for an unreadable one. One warp per list.
extern "C" __global__ void pack_lists(u64 offsets, const void* values, const u8* unreadable,
                                      i64 rows, int width, void* matrix) {
  i64 row = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / 32;
  if (row >= rows) return;
  int start = reinterpret_cast<const int*>(offsets)[row];
  const ELEMENT* list = static_cast<const ELEMENT*>(values) + start;
  bool skipped = unreadable[row];
  for (int i = threadIdx.x % 32; i < width; i += 32)
    static_cast<ELEMENT*>(matrix)[row * width + i] = skipped ? ELEMENT(0) : list[i];
}

struct Column {
  u64 address, type, bitmap, first_bit;  // `type` counts as TYPES does in the launcher
};

// Only a 64-bit integer can fail to fit the columns' common type, which then is double.
template <class Stored>
__device__ inline ELEMENT converted(u64 address, i64 row, i64* found) {
  Stored value = reinterpret_cast<const Stored*>(address)[row];
  if constexpr (sizeof(Stored) == 8 && Stored(0.5) == 0 && ELEMENT(0.5) != 0) {
    u64 magnitude = value > 0 ? u64(value) : 0 - u64(value);
    if (magnitude >> 53 && magnitude << (__clzll(magnitude) + 53)) found[ROUNDED_INTEGER] = value;
  }
  return ELEMENT(value);
}

__device__ inline ELEMENT value_at(const Column& column, i64 row, i64* found) {
  switch (column.type) {
    case 0: return converted<float>(column.address, row, found);
    case 1: return converted<double>(column.address, row, found);
    case 2: return converted<int8>(column.address, row, found);
    case 3: return converted<short>(column.address, row, found);
    case 4: return converted<int>(column.address, row, found);
    case 5: return converted<i64>(column.address, row, found);
    case 6: return converted<u8>(column.address, row, found);
    case 7: return converted<u16>(column.address, row, found);
    case 8: return converted<unsigned>(column.address, row, found);
    default: return converted<u64>(column.address, row, found);
  }
}

constexpr int TILE = 32, WARPS = 8;

// A block turns a tile in shared memory, so that it reads along columns and writes along rows.
// `unreadable` starts as zeros, and flags the rows that hold a null.
extern "C" __global__ void __launch_bounds__(256)
pack_columns(const u64* descriptions, i64 rows, int width, void* matrix, u8* unreadable,
             i64* found) {
  __shared__ ELEMENT tile[TILE][TILE + 1];
  const Column* columns = reinterpret_cast<const Column*>(descriptions);
  int across = (width + TILE - 1) / TILE, lane = threadIdx.x % TILE;
  i64 top = i64(blockIdx.x / across) * TILE;
  int left = blockIdx.x % across * TILE;
  for (int line = threadIdx.x / TILE; line < TILE; line += WARPS) {
    if (top + lane >= rows || left + line >= width) continue;
    Column column = columns[left + line];
    bool null = is_null(column.bitmap, column.first_bit + top + lane);
    tile[lane][line] = null ? ELEMENT(0) : value_at(column, top + lane, found);
    if (null) unreadable[top + lane] = 1, found[ANY_UNREADABLE] = 1;
  }
  __syncthreads();
  for (int line = threadIdx.x / TILE; line < TILE; line += WARPS)
    if (top + line < rows && left + lane < width)
      static_cast<ELEMENT*>(matrix)[(top + line) * width + left + lane] = tile[line][lane];
}

// One warp per row.
extern "C" __global__ void zero_unreadable(const u8* unreadable, i64 rows, int width, void* matrix) {
  i64 row = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / 32;
  if (row >= rows || !unreadable[row]) return;
  for (int i = threadIdx.x % 32; i < width; i += 32)
    static_cast<ELEMENT*>(matrix)[row * width + i] = 0;
}
