// Chooses the rows' centre, scale and precision from a sample. No answer depends on it.
#include "ranked.cuh"
#include "subwarp.cuh"

constexpr int MOST_SAMPLES = 512;

// One subwarp per sample. Steps of the golden ratio spread each prefix of the sample over all rows.
extern "C" __global__ void gather_sample(int metric, const void* values, int width, const int* rows,
                                         int count, double* sample, int samples) {
  i64 index = subwarp_index();
  if (index >= samples) return;
  i64 pick = samples == count ? index : u64(unsigned(index) * 2654435769u) * count >> 32;
  const Element* row = static_cast<const Element*>(values) + (rows ? rows[pick] : pick) * width;
  double squared = squared_length(row, width);
  Normaliser normalise(normalises(metric), sqrt(squared));
  for_each_quad(row, width, [&](int at, Quad<double> quad) {
    *reinterpret_cast<Quad<double>*>(sample + index * padded_width(width) + at) =
        is_valid(metric, squared) ? normalise(quad) : Quad<double>{};
  });
}

// One block per padded dimension. Unlike a mean, the median is not moved by outliers.
extern "C" __global__ void find_centre(const double* sample, int samples, double* centre) {
  __shared__ double column[MOST_SAMPLES];
  int own = threadIdx.x, count = min(samples, int(blockDim.x));
  if (own < count) column[own] = sample[i64(own) * gridDim.x + blockIdx.x];
  __syncthreads();
  if (own < count && stable_rank(own, column, count) == count / 2) centre[blockIdx.x] = column[own];
}

// One block per pilot, which is a sample. Reports its squared norm and largest element after
// centring, and the squared distances to its nearest and eighth nearest of `others` samples.
extern "C" __global__ void __launch_bounds__(MOST_SAMPLES)
report_pilots(const double* sample, int others, int padded, const double* centre, double* reports) {
  __shared__ double distances[MOST_SAMPLES];
  const double* own = sample + i64(blockIdx.x) * padded;
  double* report = reports + 4 * blockIdx.x;
  if (threadIdx.x < LANES) {
    double squared = exact_distance(SQEUCLIDEAN, centre, own, padded, 1), peak = 0;
    for (int i = subwarp_lane(); i < padded; i += LANES)
      peak = fmax(peak, fabs(own[i] - centre[i]));
    peak = subwarp_max(peak);
    if (subwarp_lane() == 0) report[0] = squared, report[1] = peak, report[2] = report[3] = 0;
  }
  for (int other = threadIdx.x / LANES; other < others; other += blockDim.x / LANES) {
    double squared = exact_distance(SQEUCLIDEAN, own, sample + i64(other) * padded, padded, 1);
    if (subwarp_lane() == 0) distances[other] = squared;
  }
  __syncthreads();
  int rank = threadIdx.x < others ? stable_rank(threadIdx.x, distances, others) : 0;
  if (rank == 1) report[2] = distances[threadIdx.x];
  if (rank == 8) report[3] = distances[threadIdx.x];
}

// One thread per pilot. Writes the scale after the reports, as scale_for in plan.py chooses it.
extern "C" __global__ void choose_scale(int pilots, double* reports) {
  __shared__ double squares[MOST_SAMPLES];
  int own = threadIdx.x;
  if (own < pilots) squares[own] = reports[4 * own];
  int positive = __syncthreads_count(own < pilots && squares[own] > 0);
  int median = min(pilots - positive + positive / 2, pilots - 1);
  if (own >= pilots || stable_rank(own, squares, pilots) != median) return;
  int exponent = positive ? (ilogb(squares[own]) + 1) >> 1 : 0;
  reports[4 * pilots] = ldexp(1.0, min(-exponent, 400));
}
