// Finds invalid rows.
#include "distance.h"

// Sets the flags of the invalid rows from `first` to `stop`, and leaves the others as they are.
EXPORT void validate(int metric, const Matrix* values, i64 first, i64 stop, u8* flags) {
  for (i64 row = first; row < stop; ++row)
    if (!is_valid(metric, squared_length(values, row))) flags[row] = 1;
}
