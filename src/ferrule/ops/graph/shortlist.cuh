// The lowest keys that a block has met, in order, in shared memory.
#pragma once
#include "refine.cuh"
#include "walker.cuh"

struct Shortlist {
  Key *keys, *spare;  // `size` each; places not yet filled hold NO_KEY
  int size;

  __device__ Shortlist(Key* memory, int size) : keys(memory), spare(memory + size), size(size) {
    for (int i = threadIdx.x; i < size; i += blockDim.x) keys[i] = NO_KEY;
  }

  __device__ Key worst() const { return keys[size - 1]; }

  __device__ int count_below(Key key, int most) const {
    return count_while(most, [&](int i) { return keys[i] < key; });
  }

  // Takes in those of `offers` that are `wanted`. A node may be offered any number of times.
  // The whole block calls this, between barriers of its own; `fresh` has room for all offers.
  template <class Wanted>
  __device__ void merge(const Key* offers, int count, Key* fresh, Wanted wanted) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      Key key = offers[i];
      int place = count_below(key, size);
      bool known = place == size || (keys[place] ^ key) <= FOLLOWED || !wanted(node_in(key));
      for (int other = 0; other < i; ++other) known |= offers[other] == key;
      fresh[i] = known ? NO_KEY : key;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < size + count; i += blockDim.x) {
      Key key = i < size ? keys[i] : fresh[i - size];
      if (i >= size && key == NO_KEY) continue;
      int place = i < size ? i : count_below(key, size);
      for (int other = 0; other < count; ++other) place += fresh[other] < key;
      if (place < size) spare[place] = key;
    }
    Key* merged = spare;
    spare = keys, keys = merged;
  }
};
