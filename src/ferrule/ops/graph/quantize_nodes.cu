// Quantizes nodes and queries to int8, each with a step of its own. One subwarp per vector.
#include "subwarp.cuh"
#include "walker.cuh"

// With steps up to this, no cost overflows float32.
constexpr double LARGEST_STEP = 1e12;

struct Quantized {
  double step, squares;  // the squares are in code units
};

// Quantizes the normalised vector minus `centre`, which may be null.
__device__ Quantized quantize_vector(const Element* vector, int width, Normaliser normalise,
                                     const double* centre, uint4* codes) {
  auto centred = [&](int at, Quad<double> quad) {
    quad = normalise(quad);
    Quad<double> origin = centre ? quad_at(centre, at) : Quad<double>{};
#pragma unroll
    for (int j = 0; j < 4; ++j) quad.at[j] -= origin.at[j];
    return quad;
  };
  double peak = 1e-300;
  for_each_quad(vector, width, [&](int at, Quad<double> quad) {
    quad = centred(at, quad);
#pragma unroll
    for (int j = 0; j < 4; ++j) peak = fmax(peak, fabs(quad.at[j]));
  });
  double multiplier = 127 / subwarp_max(peak);
  int squares = 0;
  for_each_quad(vector, width, [&](int at, Quad<double> quad) {
    quad = centred(at, quad);
    unsigned packed = 0;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      int code = __double2int_rn(quad.at[j] * multiplier);
      squares += code * code;
      packed |= unsigned(code & 0xff) << 8 * j;
    }
    reinterpret_cast<unsigned*>(codes)[at / 4] = packed;
  });
  return {1 / multiplier, subwarp_sum(double(squares))};
}

extern "C" __global__ void quantize_nodes(int metric, const void* values, int width,
                                          const double* lengths, const int* rows, int count,
                                          const double* centre, double scale, void* codes,
                                          NodeTerms* terms) {
  i64 node = subwarp_index();
  if (node >= count) return;
  i64 row = rows[node];
  Normaliser normalise(normalises(metric), normalises(metric) ? lengths[row] : 1);
  const Element* vector = static_cast<const Element*>(values) + row * width;
  Quantized quantized =
      quantize_vector(vector, width, normalise, centre, static_cast<uint4*>(codes) + node * PIECES);
  double step = fmin(quantized.step * scale, LARGEST_STEP);
  double bias = is_product(metric) ? 0 : quantized.squares * step * step / 2;
  if (subwarp_lane() == 0) terms[node] = {float(step), float(bias)};
}

// Under inner product neither the rows' centre nor the query's length changes the order.
extern "C" __global__ void quantize_walkers(int metric, const void* values, int width, int count,
                                            const double* centre, double scale, Walker* walkers) {
  i64 index = subwarp_index();
  if (index >= count) return;
  Walker& walker = walkers[index];
  const Element* query = static_cast<const Element*>(values) + index * width;
  double squared = squared_length(query, width);
  Normaliser normalise(normalises(metric), sqrt(squared));
  for_each_quad(query, width, [&](int at, Quad<double> quad) {
    *reinterpret_cast<Quad<double>*>(walker.exact + at) = normalise(quad);
  });
  bool product = is_product(metric);
  double step =
      quantize_vector(query, width, normalise, product ? nullptr : centre, walker.codes).step;
  if (subwarp_lane() != 0) return;
  walker.step = product ? 1 : fmin(step * scale, LARGEST_STEP);
  walker.valid = is_valid(metric, squared);
}
