// Work that nothing waits for soon, such as a weight's gradient. In a graph that is being recorded
// it becomes a branch, which fills SMs that the small kernels beside it leave idle. Anywhere else
// it runs in place.
#pragma once

#include <functional>
#include <initializer_list>
#include <vector>

#include "core/tensor.h"

namespace onecu {

// `inputs` are the temporaries that `work` uses. They are kept alive, and must not be overwritten,
// until the next join.
void on_side_stream(std::initializer_list<Tensor> inputs, const std::function<void()>& work);

// Later work on the current stream sees the results of all that was run aside.
void join_side_stream();

// Whether this thread is inside a CudaGraph's recording.
bool recording_a_graph();

// While it lives, this thread's side work goes to `stream`. Join before it ends.
class SideBranch {
 public:
  explicit SideBranch(StreamHandle stream);
  ~SideBranch();
  SideBranch(const SideBranch&) = delete;
  SideBranch& operator=(const SideBranch&) = delete;

  void run(std::initializer_list<Tensor> inputs, const std::function<void()>& work);
  void join();

 private:
  StreamHandle stream_;
  Event event_;
  std::vector<Tensor> kept_;
  bool open_ = false;
};

}  // namespace onecu
