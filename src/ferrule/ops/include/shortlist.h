// The lowest keys that a query has met, in order.
#pragma once
#include "scratch.h"
#include "simd.h"

// As in walker.cuh: keys sort by cost, then by item. A walk marks an item in the lowest bit.
typedef u64 Key;
enum { FOLLOWED = 1, KEYS_MOVED_AT_ONCE = 8 };

INLINE Key key_of(float cost, i32 item) {
  u32 bits = __builtin_bit_cast(u32, cost);
  return (Key)(bits ^ ((u32)((i32)bits >> 31) | 1u << 31)) << 32 | (u32)item << 1;
}

INLINE float cost_in(Key key) {
  u32 bits = key >> 32;
  return __builtin_bit_cast(float, bits ^ (bits >> 31 ? 1u << 31 : ~0u));
}

INLINE i32 item_in(Key key) { return (u32)key >> 1; }

typedef struct {
  Key* keys;
  int count;
  int size;
  float limit;  // no higher cost gets in, and so never an infinity or a NaN
} Shortlist;

// Moving keys up may write past the list's end.
INLINE i64 keys_for(i64 size) { return size + KEYS_MOVED_AT_ONCE + 1; }

INLINE Key* take_keys(Scratch* scratch, i64 size) { return TAKE(scratch, Key, keys_for(size)); }

INLINE Shortlist empty_shortlist(Key* keys, int size) {
  return (Shortlist){keys, 0, size, __FLT_MAX__};
}

INLINE int count_below(const Shortlist* list, Key key) {
  int low = 0, left = list->count;
  for (; left > 1; left -= left / 2) low += list->keys[low + left / 2] < key ? left / 2 : 0;
  return low + (left && list->keys[low] < key);
}

// Returns the key's place, or the list's size if it is too high or is there already.
INLINE int offer(Shortlist* list, Key key) {
  typedef VECTOR(Key, KEYS_MOVED_AT_ONCE) Keys;
  int place = count_below(list, key), later = list->count - place;
  Key* gap = list->keys + place;
  if (place == list->size || (later && (*gap ^ key) <= FOLLOWED)) return list->size;
  for (int at = later & -KEYS_MOVED_AT_ONCE; at >= 0; at -= KEYS_MOVED_AT_ONCE)
    *(Keys*)(gap + at + 1) = *(Keys*)(gap + at);
  *gap = key;
  list->count += list->count < list->size;
  if (list->count == list->size) list->limit = cost_in(list->keys[list->size - 1]);
  return place;
}
