// Writes the quantized copies of rows and queries that the scan multiplies, with their error terms.
#include "quantize_query.cuh"
#include "counters.cuh"
#include "reduce.cuh"

// One block per tile. None of the floats reduced here is negative, so their bits order as they do.
extern "C" __global__ void __launch_bounds__(512, 2)
quantize_rows(int metric, const void* values, int width, const int* rows, const int* order,
              int count, const double* centre, double scale, const double* lengths,
              const float* peaks, int blocks, u8* codes, void* row_terms, void* tile_terms) {
  __shared__ int numbers[TILE_ROWS];
  __shared__ int peak, least_bias, most_norm, most_error;
  int first = blockIdx.x * TILE_ROWS;
  if (threadIdx.x == 0) peak = most_norm = most_error = 0, least_bias = __float_as_int(infinity());
  __syncthreads();
  if (threadIdx.x < TILE_ROWS) {
    int index = first + threadIdx.x < count ? order[first + threadIdx.x] : -1;
    numbers[threadIdx.x] = index >= 0 && rows ? rows[index] : index;
    block_max(&peak, index >= 0 ? __float_as_int(peaks[index]) : 0);
  }
  __syncthreads();

  Terms tile{infinity(), 0, 0, multiplier_for(__int_as_float(peak))};
  for (int line = threadIdx.x / LANES; line < TILE_ROWS; line += blockDim.x / LANES) {
    ScalarQuantizer quantizer(codes, first + line, TILE_ROWS, blocks, tile.multiplier);
    i64 number = numbers[line];
    if (number < 0) {
      for (int at = 4 * subwarp_lane(); at < padded_width(width); at += 4 * LANES)
        quantizer.add(at, Quad<double>{}, scale);
      continue;
    }
    Normaliser normalise(normalises(metric), normalises(metric) ? lengths[number] : 1);
    for_each_quad(static_cast<const Element*>(values) + number * width, width,
                  [&](int at, Quad<double> quad) {
                    quantizer.add(at, centred(normalise(quad), centre, at), scale);
                  });
    Terms own = quantizer.finish();
    if (is_product(metric)) own.bias = 0;
    if (subwarp_lane() == 0)
      static_cast<RowTerms*>(row_terms)[first + line] = {own.bias, own.norm, own.error,
                                                         int(number)};
    tile.bias = fminf(tile.bias, own.bias);
    tile.norm = fmaxf(tile.norm, own.norm);
    tile.error = fmaxf(tile.error, own.error);
  }
  block_min(&least_bias, __float_as_int(fabsf(tile.bias)));  // rounding down can give -0
  block_max(&most_norm, __float_as_int(tile.norm));
  block_max(&most_error, __float_as_int(tile.error));
  __syncthreads();
  if (threadIdx.x == 0)
    static_cast<Terms*>(tile_terms)[blockIdx.x] = {__int_as_float(least_bias),
                                                   __int_as_float(most_norm),
                                                   __int_as_float(most_error), tile.multiplier};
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
