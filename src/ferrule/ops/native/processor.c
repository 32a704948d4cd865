// Asks an x86 processor what it can run. This is a library of its own, built for any processor.
#include "base.h"

#ifdef __x86_64__
#include <cpuid.h>

// Writes the registers eax, ebx, ecx and edx: zeros for a leaf that the processor does not have.
EXPORT void read_cpuid(int leaf, int subleaf, u32* registers) {
  registers[0] = registers[1] = registers[2] = registers[3] = 0;
  __get_cpuid_count(leaf, subleaf, registers, registers + 1, registers + 2, registers + 3);
}

// The registers that the operating system saves. Only to be called if cpuid reports OSXSAVE.
EXPORT u32 saved_registers(void) {
  u32 low, high;
  __asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}
#endif
