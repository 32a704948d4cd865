// `run_sweep` and `SWEEP_BOUNDS` for the card at hand.
#pragma once
#if HOPPER
#include "mainloop_hopper.cuh"
#else
#include "mainloop_portable.cuh"
#endif
