#pragma once

#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <limits>

namespace onecu {

// Sums host memory over all ranks, in place. MPI ends the job on an error of its own.
inline void mpi_sum(float* values, int64_t count) {
  constexpr int64_t kMostAtOnce = std::numeric_limits<int>::max();
  for (int64_t first = 0; first < count; first += kMostAtOnce) {
    MPI_Allreduce(MPI_IN_PLACE, values + first,
                  static_cast<int>(std::min(kMostAtOnce, count - first)), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
  }
}

}  // namespace onecu
