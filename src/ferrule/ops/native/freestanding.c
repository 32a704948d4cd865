// What the compiler may call even in freestanding code. The libraries link to nothing else.
#include "base.h"

typedef __SIZE_TYPE__ size_t;

void* memmove(void* target, const void* source, size_t bytes) {
  u8* to = target;
  const u8* from = source;
  if (to <= from)
    for (size_t at = 0; at < bytes; ++at) to[at] = from[at];
  else
    for (size_t at = bytes; at-- > 0;) to[at] = from[at];
  return target;
}

void* memcpy(void* target, const void* source, size_t bytes) {
  return memmove(target, source, bytes);
}

void* memset(void* target, int value, size_t bytes) {
  for (size_t at = 0; at < bytes; ++at) ((u8*)target)[at] = (u8)value;
  return target;
}

#ifdef _WIN32
int DllMainCRTStartup(void*, unsigned, void*) { return 1; }
#endif
