#include "core/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

#include "core/error.h"

namespace onecu {
namespace {

constexpr long kMaxThreads = 1024;

class ThreadPool {
 public:
  void start(int helpers) {
    for (int i = 0; i < helpers; ++i) std::thread([this] { serve(); }).detach();
  }

  // Returns false, having run nothing, if the pool is busy.
  bool try_run(int64_t count, const std::function<void(int64_t)>& task) {
    std::unique_lock<std::mutex> lock(mutex_);
    if (task_ != nullptr) return false;
    task_ = &task;
    count_ = count;
    failed_index_ = count;
    next_ = 0;
    work_posted_.notify_all();
    work(lock);
    all_left_.wait(lock, [this] { return working_ == 0; });
    task_ = nullptr;
    std::exception_ptr failure;
    std::swap(failure, failure_);
    if (failure) std::rethrow_exception(failure);
    return true;
  }

 private:
  [[noreturn]] void serve() {
    std::unique_lock<std::mutex> lock(mutex_);
    for (;;) {
      work_posted_.wait(lock, [this] { return next_ < count_; });
      work(lock);
    }
  }

  void work(std::unique_lock<std::mutex>& lock) {
    ++working_;
    lock.unlock();
    for (int64_t index = next_++; index < count_; index = next_++) {
      try {
        (*task_)(index);
      } catch (...) {
        const std::lock_guard<std::mutex> guard(mutex_);
        next_ = count_;
        if (index < failed_index_) {
          failed_index_ = index;
          failure_ = std::current_exception();
        }
      }
    }
    lock.lock();
    if (--working_ == 0) all_left_.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable work_posted_;
  std::condition_variable all_left_;
  const std::function<void(int64_t)>* task_ = nullptr;
  int64_t count_ = 0;
  std::atomic<int64_t> next_{0};
  int working_ = 0;
  int64_t failed_index_ = 0;
  std::exception_ptr failure_;
};

// Never destroyed: its threads sleep until the process ends.
std::atomic<ThreadPool*> process_pool{nullptr};

// A child of fork has none of the pool's threads, and may find its mutex locked, so it starts anew.
[[gnu::unused]] const int kThreadPoolForkHandler =
    pthread_atfork(nullptr, nullptr, [] { process_pool = nullptr; });

ThreadPool& thread_pool() {
  ThreadPool* pool = process_pool;
  if (pool != nullptr) return *pool;
  const int helpers = thread_count() - 1;
  auto fresh = std::make_unique<ThreadPool>();
  if (!process_pool.compare_exchange_strong(pool, fresh.get())) return *pool;
  pool = fresh.release();
  pool->start(helpers);
  return *pool;
}

}  // namespace

int thread_count() {
  static const int count = [] {
    const char* setting = std::getenv("ONECU_THREADS");
    if (setting == nullptr)
      return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
    char* end = nullptr;
    const long value = std::strtol(setting, &end, 10);
    require(*end == '\0' && value >= 1 && value <= kMaxThreads,
            "ONECU_THREADS must be a whole number from 1 to ", kMaxThreads);
    return static_cast<int>(value);
  }();
  return count;
}

void run_tasks(int64_t count, const std::function<void(int64_t)>& task) {
  if (count > 1 && thread_pool().try_run(count, task)) return;
  for (int64_t index = 0; index < count; ++index) task(index);
}

}  // namespace onecu
