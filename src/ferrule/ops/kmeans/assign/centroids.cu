// Small steps around the centroids.
#include "subwarp.cuh"

// One subwarp per row. Writes it as a centroid: float64, padded, and of unit length under cosine.
extern "C" __global__ void __launch_bounds__(256)
widen_centroids(int metric, const void* values, int width, int count, double* centroids) {
  i64 index = subwarp_index();
  if (index >= count) return;
  const Element* row = static_cast<const Element*>(values) + index * width;
  Normaliser normalise(normalises(metric), sqrt(squared_length(row, width)));
  double* own = centroids + index * padded_width(width);
  for_each_quad(row, width, [&](int at, Quad<double> quad) {
    *reinterpret_cast<Quad<double>*>(own + at) = normalise(quad);
  });
}

extern "C" __global__ void mark_occupied(const int* labels, int count, u8* occupied) {
  int point = blockIdx.x * blockDim.x + threadIdx.x, label = point < count ? labels[point] : -1;
  if (label >= 0 && !occupied[label]) occupied[label] = 1;
}
