// Limits that are probably right, and the check that proves them so. guesses.py gives the reason.
#include "error_bound.cuh"

// One thread per query. Lowers its guess, and its limit, to its `rank`-th best so far.
extern "C" __global__ void guess_limits(int metric, const double* best_distances, int k, int rank,
                                        const int* slots, int count, const void* cost_lines,
                                        int is_first, double* guesses, float* limits) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  double sign = metric_sign(metric);
  double key = sign * best_distances[i64(slots ? slots[index] : index) * k + rank - 1];
  guesses[index] = key = is_first ? key : fmin(key, guesses[index]);
  if (limits[index] == -infinity()) return;  // an invalid query has no cost line
  CostLine line = static_cast<const CostLine*>(cost_lines)[index];
  limits[index] = fminf(limits[index], limit_for(metric, sign * key, line));
}

// One thread per query. A guess was too bold if fewer than k rows turned out to reach it.
extern "C" __global__ void check_guesses(int metric, const double* best_distances, int k,
                                         const int* slots, int count, const double* guesses,
                                         u8* wrong) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  double last = best_distances[i64(slots ? slots[index] : index) * k + k - 1];
  wrong[index] = metric_sign(metric) * last > guesses[index];
}
