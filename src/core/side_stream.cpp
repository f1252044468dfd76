#include "core/side_stream.h"

#include <algorithm>

namespace onecu {
namespace {

thread_local SideBranch* thread_branch = nullptr;
// Kept apart, so that a merged program which only asks this does not take in the class.
thread_local bool thread_is_recording = false;

}  // namespace

void on_side_stream(std::initializer_list<Tensor> inputs, const std::function<void()>& work) {
  if (thread_branch == nullptr) return work();
  thread_branch->run(inputs, work);
}

void join_side_stream() {
  if (thread_branch != nullptr) thread_branch->join();
}

bool recording_a_graph() { return thread_is_recording; }

SideBranch::SideBranch(StreamHandle stream) : stream_(stream) {
  thread_branch = this;
  thread_is_recording = true;
}

SideBranch::~SideBranch() {
  thread_branch = nullptr;
  thread_is_recording = false;
}

void SideBranch::run(std::initializer_list<Tensor> inputs, const std::function<void()>& work) {
  // Outside a graph, large inputs would be kept for too long, and their work fills the card anyway.
  constexpr size_t kMostKeptBytes = 16 << 20;
  const auto is_large = [](const Tensor& input) { return input.bytes() > kMostKeptBytes; };
  if (current_stream_key().capture == 0 && std::any_of(inputs.begin(), inputs.end(), is_large))
    return work();
  kept_.insert(kept_.end(), inputs);
  event_.record();
  const StreamScope scope(stream_);
  event_.await();
  open_ = true;
  work();
}

void SideBranch::join() {
  if (!open_) return;
  {
    const StreamScope scope(stream_);
    event_.record();
  }
  event_.await();
  kept_.clear();
  open_ = false;
}

}  // namespace onecu
