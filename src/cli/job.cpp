#include "cli/job.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace onecu {

#ifdef ONECU_WITH_MPI
Job* start_mpi_job();  // In parallel/, which merge.sh does not reach.
#endif

namespace {

Job* joined_job = nullptr;

// -1 if the variable is not set.
long number_in_environment(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::strtol(text, nullptr, 10) : -1;
}

// How many processes the launcher has started at least, or 0 without one.
long launched_processes() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"}) {
    const long size = number_in_environment(name);
    if (size >= 0) return size;
  }
  // PMIx, as under srun --mpi=pmix, gives only the rank.
  const long rank = number_in_environment("PMIX_RANK");
  if (rank < 0) return 0;
  const long tasks = number_in_environment("SLURM_STEP_NUM_TASKS");
  // A step of one task is often a shell, whose programs cannot each join it in turn.
  return tasks == 1 ? 0 : std::max(tasks, rank + 1);
}

}  // namespace

Job& join_job() {
#ifdef ONECU_WITH_MPI
  if (joined_job == nullptr && launched_processes() > 0) joined_job = start_mpi_job();
  require(current_job().count() >= launched_processes(), "the launcher has started ",
          launched_processes(), " processes, but this build's MPI sees ", current_job().count(),
          "; use the mpirun of that MPI, or an srun --mpi that it supports");
#else
  require(
      launched_processes() <= 1,
      "this build runs as one process only; for mpirun or srun, build with cmake -DONECU_MPI=ON");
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
