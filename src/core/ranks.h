// The processes of a data-parallel job, as the library sees them. This class is a process that
// works alone; the folder parallel/ has the one that talks to others.
#pragma once

#include <cstdint>
#include <string>

#include "core/tensor.h"

namespace onecu {

// All ranks must make the same calls in the same order.
class Ranks {
 public:
  struct Share {
    int64_t first;
    int64_t count;
  };

  Ranks() = default;
  virtual ~Ranks() = default;
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;

  static Ranks& alone();

  // Whether this is a job, even one of a single rank.
  bool joined() const { return joined_; }
  int rank() const { return rank_; }
  int count() const { return count_; }
  bool is_first() const { return rank_ == 0; }
  // This rank's run of `total` items. Runs differ in length by at most one.
  Share share_of(int64_t total) const;

  // Says that the work queued so far completes `values`, which may now be summed over the ranks,
  // in place and beside later work. A graph may record this call, and each replay repeats it.
  virtual void start_sum(int /*slot*/, const Tensor& /*values*/) {}
  // Later work on the current stream sees that sum. A graph must not record this call.
  virtual void finish_sum(int /*slot*/) {}

  void sum(const Tensor& values);
  double sum(double value);
  // Throws unless all ranks give the same text. `what` names it in the error.
  void require_same(const std::string& text, const char* what);

 protected:
  Ranks(int rank, int count) : joined_(true), rank_(rank), count_(count) {}

 private:
  bool joined_ = false;
  int rank_ = 0;
  int count_ = 1;
};

}  // namespace onecu
