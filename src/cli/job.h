// The job that a launcher such as mpirun has made this process a part of, if any.
#pragma once

#include "core/ranks.h"

namespace onecu {

class Job : public Ranks {
 public:
  Job() = default;

  // How many different cards the ranks have been given.
  virtual int gpus() const { return gpu_info().usable ? 1 : 0; }
  // What carries the sums of tensors on `device`.
  virtual const char* transport(Device /*device*/) const { return "nothing"; }
  // After a failure, it ends every rank.
  virtual void leave(bool /*succeeded*/) {}

 protected:
  Job(int rank, int count) : Ranks(rank, count) {}
};

// A command that shares its work calls this before it touches the GPU. From then on only the first
// rank has a standard output.
Job& join_job();

// A job of this process alone, until join_job() finds a launcher.
Job& current_job();

// The line "ranks: 2, summed by MPI", if there is a job.
void print_job(Device device);

}  // namespace onecu
