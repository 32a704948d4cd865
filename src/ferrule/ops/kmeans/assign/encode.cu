// Quantizes points and centroids to float16 tiles, and works out the terms of layout.cuh.
//
// The product's error is at most |x| e_c + e_x |c| + g |x| |c|, where e is what rounding removed
// and g is the tensor cores' own error. Since 2ab <= w a^2 + b^2 / w for any w, that splits into a
// slack for the point and one for the centroid. So one huge centroid widens no other's margin.
#include "quantizer.cuh"
#include "layout.cuh"
#include "reduce.cuh"

// The split is sharpest for these ratios of a centroid's norm to a point's, and of error to norm.
constexpr double USUAL_RATIO = 0.4;
constexpr double USUAL_ERROR = 2e-4;

// Longer vectors would leave float16's range. A far point is compared with every centroid in
// float64, and all other points are at least 3 * FAR from a centroid beyond 4 * FAR.
constexpr float FAR = 8192;

// 2^-20 of the squared norm covers the float32 sums that make a bound, and float64's own rounding.
__device__ inline float slack_of(const Terms& terms, double weight, int blocks) {
  double square = double(terms.norm) * terms.norm, removed = double(terms.error) * terms.error;
  double products = square * (USUAL_ERROR + accumulation_error(blocks)) + removed / USUAL_ERROR;
  return __double2float_ru(weight * products / 2 + square * 0x1p-20 + 0x1p-60);
}

// One block per tile. `findings` counts the invalid points, and keeps the high words of the largest
// magnitude and, negated, of the smallest that is not zero.
extern "C" __global__ void __launch_bounds__(256)
encode_points(int metric, const void* values, int width, const int* rows, int count,
              const u8* unreadable, const double* centre, double scale, int blocks, u8* codes,
              void* point_terms, double* lengths, unsigned* findings) {
  __shared__ unsigned found[3];
  if (threadIdx.x < 3) found[threadIdx.x] = 0;
  __syncthreads();
  unsigned invalid = 0, largest = 0, smallest = 0;
  int end = min(count, int(blockIdx.x + 1) * TILE_QUERIES);
  for (int index = blockIdx.x * TILE_QUERIES + threadIdx.x / LANES; index < end;
       index += 256 / LANES) {
    i64 row = rows ? rows[index] : index;
    const Element* point = static_cast<const Element*>(values) + row * width;
    double squared = normalises(metric) ? squared_length(point, width) : 0, stored_squares = 0;
    Normaliser normalise(normalises(metric), sqrt(squared));
    ScalarQuantizer encoder(codes, index, TILE_QUERIES, blocks, 1);
    unsigned high = 0, low = 0;
    for_each_quad(point, width, [&](int at, Quad<double> quad) {
      stored_squares = add_squares(stored_squares, quad);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        unsigned word = __double2hiint(quad.at[j]) & 0x7fffffff;
        high = max(high, word), low = max(low, -word);
      }
      encoder.add(at, centred(normalise(quad), centre, at), scale);
    });
    Terms terms = encoder.finish();
    bool read = !unreadable || !unreadable[row];
    bool valid = is_valid(metric, subwarp_sum(stored_squares));
    if (read && valid) largest = max(largest, high), smallest = max(smallest, low);
    if (subwarp_lane() > 0) continue;
    invalid += read && !valid;
    float slack = slack_of(terms, USUAL_RATIO, blocks);
    static_cast<PointTerms*>(point_terms)[index] =
        !read || !valid     ? PointTerms{0, -1}
        : terms.norm <= FAR ? PointTerms{__fsub_rd(terms.bias, slack), slack}
                            : PointTerms{0, infinity()};
    if (lengths) lengths[row] = sqrt(squared);
  }
  block_add(&found[0], invalid);
  block_max(&found[1], largest);
  block_max(&found[2], smallest);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(&findings[0], found[0]);
  if (threadIdx.x == 1 || threadIdx.x == 2) atomicMax(&findings[threadIdx.x], found[threadIdx.x]);
}

// One subwarp per place in the tiles. Places past the last cluster can never be nearest.
extern "C" __global__ void __launch_bounds__(128)
encode_centroids(const double* centroids, int width, int clusters, const double* centre,
                 double scale, int blocks, u8* codes, float* biases, float* slacks) {
  int cluster = subwarp_index(), padded = padded_width(width);
  ScalarQuantizer encoder(codes, cluster, TILE_ROWS, blocks, 1);
  float bias = infinity(), slack = 0;
  bool coded = cluster < clusters;
  if (coded) {
    for_each_quad(centroids + i64(cluster) * padded, padded, [&](int at, Quad<double> quad) {
      encoder.add(at, centred(quad, centre, at), scale);
    });
    Terms terms = encoder.finish();
    coded = terms.norm <= 4 * FAR;
    slack = coded ? slack_of(terms, 1 / USUAL_RATIO, blocks) : infinity();
    bias = coded ? __fsub_rd(terms.bias, slack) : 3 * FAR * FAR;
  }
  if (!coded)
    for (int at = 4 * subwarp_lane(); at < padded; at += 4 * LANES)
      encoder.add(at, Quad<double>{}, 1);
  if (subwarp_lane() == 0) biases[bias_position(cluster)] = bias, slacks[cluster] = slack;
}

// One warp per cluster. A centroid identical to a lower one is never nearest, and would make every
// point near it ambiguous. Identical ones have the same slack, so few are compared in full.
extern "C" __global__ void __launch_bounds__(128)
hide_identical(const double* centroids, int width, int clusters, const float* slacks,
               float* biases) {
  constexpr int IN_FLIGHT = 8;
  int cluster = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (cluster >= clusters) return;
  float slack = slacks[cluster];
  i64 padded = padded_width(width);
  for (int first = 0; first < cluster; first += 32 * IN_FLIGHT) {
    unsigned alike = 0;  // slacks are padded to whole tiles
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) {
      int other = first + 32 * i + lane;
      alike |= unsigned((slacks[other] == slack) & (other < cluster)) << i;
    }
    while (unsigned lanes = __ballot_sync(WHOLE_WARP, alike != 0)) {
      int holder = __ffs(lanes) - 1;
      int other = first + 32 * (__ffs(__shfl_sync(WHOLE_WARP, alike, holder)) - 1) + holder;
      if (lane == holder) alike &= alike - 1;
      bool same = true;
      const double *own = centroids + cluster * padded, *lower = centroids + other * padded;
      for (int at = lane; at < padded && same; at += 32)
        same = __all_sync(WHOLE_WARP, own[at] == lower[at]);
      if (same) {
        if (lane == 0) biases[bias_position(cluster)] = infinity();
        return;
      }
    }
  }
}
