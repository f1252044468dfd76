// The CPU's parallel loop. OpenMP is not on the course's link line.
#pragma once

#include <cstdint>
#include <functional>

namespace onecu {

// One thread for each core, or the value of ONECU_THREADS.
int thread_count();

// Calls task(0) .. task(count - 1) on all threads and waits for them. If tasks throw, the rest are
// dropped and the exception of the lowest index is rethrown. A call made while another is running
// runs on the calling thread alone. A child of fork gets threads of its own.
void run_tasks(int64_t count, const std::function<void(int64_t)>& task);

template <class Task>
void parallel_for(int64_t count, const Task& task) {
  run_tasks(count, std::cref(task));  // By reference, so that std::function allocates nothing.
}

}  // namespace onecu
