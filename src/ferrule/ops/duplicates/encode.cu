// Codes of rows and centroids, which can stand on either side of a product.
//
// For two vectors with the score s, half their squared distance is at least low + low' - s, and at
// most high + high' - s. docs/exactness.md has the proof.
#include "quantizer.cuh"

// About a code's error over its norm, where the split of the product's error loses least.
constexpr float BALANCE = INT8 ? 0x1p-6f : 0x1p-12f;

// An int8 score is within 2^26, so a low of -2^29 keeps every pair, and no difference overflows.
__device__ inline void store_low(float low, Score& place) {
  round_down(INT8 ? fminf(fmaxf(low, -0x1p29f), 0x1p27f) : low, place);
}

// One subwarp for each of `places`, which fill tiles of `tile` vectors. Without `rows`, all are taken
// in order. With `labels`, `highs` bound half the squared distance to the row's own centroid instead.
extern "C" __global__ void __launch_bounds__(256, 3)
encode_in_lists(int metric, const void* values, int width, const int* rows, const u16* labels,
                int count, int places, const double* centroids, const double* centre, double scale,
                int blocks, int tile, u8* codes, void* all_lows, float* highs) {
  Score* lows = static_cast<Score*>(all_lows);
  i64 place = subwarp_index();
  if (place >= places) return;
  ScalarQuantizer quantizer(codes, place, tile, blocks, 1);
  if (place >= count) {
    for (int at = 4 * subwarp_lane(); at < padded_width(width); at += 4 * LANES)
      quantizer.add(at, Quad<double>{}, scale);
    if (subwarp_lane() == 0) store_low(infinity(), lows[place]), highs[place] = 0;
    return;
  }
  const Element* row = static_cast<const Element*>(values) + (rows ? rows[place] : place) * width;
  const double* home = centroids + (labels ? i64(labels[place]) * padded_width(width) : 0);
  Normaliser normalise(normalises(metric),
                       normalises(metric) ? sqrt(squared_length(row, width)) : 1);
  double to_home = 0;
  for_each_quad(row, width, [&](int at, Quad<double> stored) {
    Quad<double> x = normalise(stored), offset = centred(x, home, at);
    quantizer.add(at, centred(x, centre, at), scale);
#pragma unroll
    for (int j = 0; j < 4; ++j) offset.at[j] *= scale;
    to_home = add_squares(to_home, offset);
  });
  to_home = subwarp_sum(to_home);
  Terms own = quantizer.finish();
  if (subwarp_lane() > 0) return;
  float squared = __fmul_ru(own.norm, own.norm);
  float slack = __fmaf_ru(squared, __fadd_ru(BALANCE, accumulation_error(blocks)),
                          __fmul_ru(__fmul_ru(own.error, own.error), 1 / BALANCE));
  store_low(__fmaf_rd(slack, -0.5f, own.bias), lows[place]);
  highs[place] = labels ? __double2float_ru(to_home * (0.5 + SLACK) + 0x1p-100)
                        : __fmul_ru(__fadd_ru(squared, slack), 0.5f);
}
