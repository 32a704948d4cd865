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

constexpr int TILE_COLUMNS = 32, AT_ONCE = 4, TILE_ROWS = 32 * AT_ONCE, WARPS = 8;

// Every 32nd value from `row`. All are asked for before the first is used.
template <class Stored>
__device__ inline void read_as(u64 address, i64 row, i64 rows, ELEMENT* values, i64* found,
                               unsigned nulls) {
  Stored stored[AT_ONCE] = {};
#pragma unroll
  for (int i = 0; i < AT_ONCE; ++i)
    if (row + 32 * i < rows && !(nulls >> i & 1))
      stored[i] = reinterpret_cast<const Stored*>(address)[row + 32 * i];
#pragma unroll
  for (int i = 0; i < AT_ONCE; ++i) {
    Stored value = stored[i];
    // Only a 64-bit integer can fail to fit the columns' common type, which then is double.
    if constexpr (sizeof(Stored) == 8 && Stored(0.5) == 0 && ELEMENT(0.5) != 0) {
      u64 size = value > 0 ? u64(value) : 0 - u64(value);
      if (size >> 53 && size << (__clzll(size) + 53)) found[ROUNDED_INTEGER] = value;
    }
    values[i] = ELEMENT(value);
  }
}

__device__ inline void read(const Column& column, i64 row, i64 rows, ELEMENT* values, i64* found,
                            unsigned nulls) {
  switch (column.type) {
    case 0: return read_as<float>(column.address, row, rows, values, found, nulls);
    case 1: return read_as<double>(column.address, row, rows, values, found, nulls);
    case 2: return read_as<int8>(column.address, row, rows, values, found, nulls);
    case 3: return read_as<short>(column.address, row, rows, values, found, nulls);
    case 4: return read_as<int>(column.address, row, rows, values, found, nulls);
    case 5: return read_as<i64>(column.address, row, rows, values, found, nulls);
    case 6: return read_as<u8>(column.address, row, rows, values, found, nulls);
    case 7: return read_as<u16>(column.address, row, rows, values, found, nulls);
    case 8: return read_as<unsigned>(column.address, row, rows, values, found, nulls);
    default: return read_as<u64>(column.address, row, rows, values, found, nulls);
  }
}

// A block turns a tile in shared memory, so that it reads along columns and writes along rows.
// `unreadable` starts as zeros, and flags the rows that hold a null.
extern "C" __global__ void __launch_bounds__(256)
pack_columns(const u64* descriptions, i64 rows, int width, void* matrix, u8* unreadable,
             i64* found) {
  __shared__ ELEMENT tile[TILE_ROWS][TILE_COLUMNS + 1];
  const Column* columns = reinterpret_cast<const Column*>(descriptions);
  int across = (width + TILE_COLUMNS - 1) / TILE_COLUMNS, lane = threadIdx.x % 32;
  i64 top = i64(blockIdx.x / across) * TILE_ROWS;
  int left = blockIdx.x % across * TILE_COLUMNS;
  for (int line = threadIdx.x / 32; line < min(TILE_COLUMNS, width - left); line += WARPS) {
    Column column = columns[left + line];
    unsigned nulls = 0;
    for (int i = 0; column.bitmap && i < AT_ONCE; ++i) {
      i64 row = top + lane + 32 * i;
      if (row < rows && is_null(column.bitmap, column.first_bit + row))
        nulls |= 1 << i, unreadable[row] = 1, found[ANY_UNREADABLE] = 1;
    }
    ELEMENT values[AT_ONCE];
    read(column, top + lane, rows, values, found, nulls);
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) tile[lane + 32 * i][line] = values[i];
  }
  __syncthreads();
  for (int line = threadIdx.x / 32; line < TILE_ROWS; line += WARPS)
    if (top + line < rows && left + lane < width)
      static_cast<ELEMENT*>(matrix)[(top + line) * width + left + lane] = tile[line][lane];
}

// One warp per row.
extern "C" __global__ void zero_unreadable(const u8* unreadable, i64 rows, int width,
                                           void* matrix) {
  i64 row = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / 32;
  if (row >= rows || !unreadable[row]) return;
  for (int i = threadIdx.x % 32; i < width; i += 32)
    static_cast<ELEMENT*>(matrix)[row * width + i] = 0;
}
