#include "cli/job.h"

#include <cstdio>
#include <cstdlib>

namespace onecu {

#ifdef ONECU_WITH_MPI
Job* start_mpi_job();  // In parallel/, which merge.sh does not reach.
#endif

namespace {

Job* joined_job = nullptr;

// 0 without a launcher.
long launched_processes() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (const char* size = std::getenv(name)) return std::strtol(size, nullptr, 10);
  }
  return 0;
}

}  // namespace

Job& join_job() {
#ifdef ONECU_WITH_MPI
  if (joined_job == nullptr && launched_processes() > 0) joined_job = start_mpi_job();
#else
  require(launched_processes() <= 1,
          "this build runs as one process only; for mpirun, build with cmake -DONECU_MPI=ON");
#endif
  return current_job();
}

Job& current_job() {
  static Job lone_job;
  return joined_job != nullptr ? *joined_job : lone_job;
}

void print_job(Device device) {
  const Job& job = current_job();
  if (job.joined()) std::printf("ranks: %d, summed by %s\n", job.count(), job.transport(device));
}

}  // namespace onecu
