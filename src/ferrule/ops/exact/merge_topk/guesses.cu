// The check that proves guessed limits right. guesses.py gives the reason.
#include "error_bound.cuh"

// One thread per query. A guess was too bold if the k-th best does not give a limit as low.
extern "C" __global__ void check_guesses(int metric, const double* best_distances, int k,
                                         const int* slots, int count, const void* cost_lines,
                                         const float* guesses, u8* wrong) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  double last = best_distances[i64(slots ? slots[index] : index) * k + k - 1];
  // An invalid query has no cost line.
  wrong[index] = guesses[index] > -infinity() &&
                 limit_for(metric, last, static_cast<const CostLine*>(cost_lines)[index]) >
                     guesses[index];
}
