// Writes the quantized copies of rows and queries that the scan multiplies, with their error terms.
#include "quantize_query.cuh"
#include "counters.cuh"
#include "reduce.cuh"

// One block per tile. The last `invalid` of the `count` places in `order` hold no row. None of the
// floats reduced here is negative, so their bits order as they do.
extern "C" __global__ void __launch_bounds__(512, 2)
quantize_rows(int metric, const void* values, int width, const int* rows, const int* order,
              int count, const int* invalid, const double* centre, double scale,
              const double* lengths, const float* peaks, int blocks, u8* codes, void* row_terms,
              void* tile_terms) {
  __shared__ int numbers[TILE_ROWS];
  __shared__ Squares squares[TILE_ROWS];
  __shared__ int peak, least_bias, most_norm, most_error;
  int first = blockIdx.x * TILE_ROWS, own = threadIdx.x;
  if (own == 0) peak = most_norm = most_error = 0, least_bias = __float_as_int(infinity());
  __syncthreads();
  if (own < TILE_ROWS) {
    int index = first + own < count - *invalid ? order[first + own] : -1;
    numbers[own] = index >= 0 && rows ? rows[index] : index;
    block_max(&peak, index >= 0 ? __float_as_int(peaks[index]) : 0);
  }
  __syncthreads();

  float multiplier = multiplier_for(__int_as_float(peak));
  const Element* stored = static_cast<const Element*>(values);
  for (int line = own / LANES, step = blockDim.x / LANES; line < TILE_ROWS; line += step) {
    // The next row is on its way while this one is worked on.
    int ahead = subwarp_lane() * (128 / sizeof(Element));
    if (line + step < TILE_ROWS && numbers[line + step] >= 0 && ahead < width)
      prefetch_to_l2(stored + i64(numbers[line + step]) * width + ahead);
    ScalarQuantizer quantizer(codes, first + line, TILE_ROWS, blocks, multiplier);
    i64 number = numbers[line];
    if (number < 0) {
      for (int at = 4 * subwarp_lane(); at < padded_width(width); at += 4 * LANES)
        quantizer.add(at, Quad<double>{}, scale);
      continue;
    }
    Normaliser normalise(normalises(metric), normalises(metric) ? lengths[number] : 1);
    for_each_quad(stored + number * width, width, [&](int at, Quad<double> quad) {
      quantizer.add(at, centred(normalise(quad), centre, at), scale);
    });
    Squares sums = quantizer.sum_up();
    if (subwarp_lane() == 0) squares[line] = sums;
  }
  __syncthreads();

  // Roots and quotients that round one way are slow, so each row's are left to a single thread.
  Terms row{infinity(), 0, 0, multiplier};
  if (own < TILE_ROWS && numbers[own] >= 0) {
    row = terms_for(squares[own], multiplier);
    if (is_product(metric)) row.bias = 0;
    static_cast<RowTerms*>(row_terms)[first + own] = {row.bias, row.norm, row.error, numbers[own]};
  }
  block_min(&least_bias, __float_as_int(fabsf(fminf(row.bias, infinity()))));  // never -0 or NaN
  block_max(&most_norm, __float_as_int(fmaxf(row.norm, 0.0f)));
  block_max(&most_error, __float_as_int(fmaxf(row.error, 0.0f)));
  __syncthreads();
  if (own == 0)
    static_cast<Terms*>(tile_terms)[blockIdx.x] = {__int_as_float(least_bias),
                                                   __int_as_float(most_norm),
                                                   __int_as_float(most_error), multiplier};
}

// One subwarp per query. Its first limit comes from the last of its k `best` distances so far, or
// else from `radius`.
extern "C" __global__ void __launch_bounds__(128)
quantize_queries(int metric, const void* values, int width, const int* slots, int count,
                 const double* centre, double scale, const double* best, int k, double radius,
                 int blocks, double* exact, u8* codes, void* query_terms, void* cost_lines,
                 float* limits, u64* counters) {
  int index = subwarp_index();
  if (index >= count) return;
  i64 slot = slots ? slots[index] : index;
  QueryArrays out{exact, codes, static_cast<Terms*>(query_terms),
                  static_cast<CostLine*>(cost_lines), limits};
  const Element* query = static_cast<const Element*>(values) + slot * width;
  double threshold = best ? best[slot * k + k - 1] : radius;
  bool valid = quantize_query(metric, query, width, centre, scale, threshold, blocks, out, index);
  if (!valid && subwarp_lane() == 0) atomicAdd(&counters[INVALID_QUERIES], u64(1));
}
