// `run_mainloop` and `MAINLOOP_BOUNDS` for the card at hand.
#pragma once
#if HOPPER
#include "mainloop_hopper.cuh"
#else
#include "mainloop_portable.cuh"
#endif
