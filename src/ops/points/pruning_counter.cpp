#include "ops/points/pruning_counter.h"

namespace onecu {
namespace {

thread_local PruningCounter* thread_pruning_counter = nullptr;

}  // namespace

PruningCounter::PruningCounter() : previous_(thread_pruning_counter) {
  thread_pruning_counter = this;
}

PruningCounter::~PruningCounter() { thread_pruning_counter = previous_; }

PruningCounter* PruningCounter::current() { return thread_pruning_counter; }

double PruningCounter::share_left_out() const {
  require(dense_ > 0, "pruning: no fused point kernel has run");
  auto made = static_cast<double>(made_);
  if (made_on_device_.defined()) {
    synchronize_all(Device::kCuda);
    made += static_cast<double>(made_on_device_.to_vector()[0]);
  }
  return 1 - made / static_cast<double>(dense_);
}

unsigned long long* PruningCounter::device_count() {
  if (!made_on_device_.defined()) {
    made_on_device_ = TensorOf<unsigned long long>::from_vector({0}, {1}, Device::kCuda);
    synchronize(Device::kCuda);  // Later passes may run on other streams.
  }
  return made_on_device_.data();
}

}  // namespace onecu
