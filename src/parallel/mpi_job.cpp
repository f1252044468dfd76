// A job that mpirun has started: it shares out cores and cards, and sums tensors over the ranks.
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "cli/job.h"
#include "core/cuda_check.h"
#include "parallel/gpu_sums.h"
#include "parallel/mpi_sum.h"

namespace onecu {
namespace {

using CardId = std::array<char, 16>;  // All zeros for none.

// The ranks of one machine take its cards in turn.
#if ONECU_WITH_CUDA
CardId take_card(int local_rank) {
  CardId id{};
  int cards = 0;
  cudaDeviceProp card{};
  if (cudaGetDeviceCount(&cards) != cudaSuccess || cards == 0) return id;
  ONECU_CUDA_CALL(cudaSetDevice(local_rank % cards));
  ONECU_CUDA_CALL(cudaGetDeviceProperties(&card, local_rank % cards));
  std::copy_n(card.uuid.bytes, id.size(), id.begin());
  return id;
}
#else
CardId take_card(int /*local_rank*/) { return {}; }
#endif

int count_cards(const CardId& own, int ranks) {
  std::vector<CardId> all(ranks);
  MPI_Allgather(own.data(), sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, MPI_COMM_WORLD);
  std::set<CardId> different(all.begin(), all.end());
  different.erase(CardId{});
  return static_cast<int>(different.size());
}

// An equal part of the machine, or the cores that mpirun has bound this rank to if they are fewer.
void share_cores(int local_ranks) {
  long threads = std::max(1L, sysconf(_SC_NPROCESSORS_ONLN) / local_ranks);
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
    threads = std::min<long>(threads, CPU_COUNT(&allowed));
  setenv("ONECU_THREADS", concat(threads).c_str(), 0);
}

class MpiJob : public Job {
 public:
  MpiJob(int rank, int count, int gpus) : Job(rank, count), gpus_(gpus) {}

  int gpus() const override { return gpus_; }
  const char* transport(Device device) const override {
    return device == Device::kCuda && uses_nccl() ? "NCCL" : "MPI";
  }

  void start_sum(int slot, const Tensor& values) override {
    Sum& sum = sums_[slot];
    sum.values = values;
    if (values.device() == Device::kCuda) return gpu_sums().mark_complete(slot);
    // MPI's own non-blocking sum makes progress only inside MPI's calls; a thread always does.
    const auto work = [before = latest_, data = values.data(), size = values.elements()]() mutable {
      if (before.valid()) before.wait();
      before = {};
      mpi_sum(data, size);
    };
    latest_ = sum.on_host = std::async(std::launch::async, work).share();
  }

  void finish_sum(int slot) override {
    const Sum& sum = sums_.at(slot);
    if (sum.values.device() == Device::kCpu) return sum.on_host.wait();
    gpu_sums().sum(slot, sum.values);
  }

  void leave(bool succeeded) override {
    if (!succeeded) MPI_Abort(MPI_COMM_WORLD, 1);
    gpu_sums_.reset();
    MPI_Finalize();
  }

 private:
  struct Sum {
    Tensor values;
    std::shared_future<void> on_host;
  };

#ifdef ONECU_WITH_NCCL
  bool uses_nccl() const { return gpus_ == count(); }
#else
  static bool uses_nccl() { return false; }
#endif

  // MPI takes one call at a time, so sums on the host finish first.
  GpuSums& gpu_sums() {
    if (latest_.valid()) latest_.wait();
#ifdef ONECU_WITH_NCCL
    if (!gpu_sums_ && uses_nccl()) gpu_sums_ = make_nccl_sums(rank(), count());
#endif
    if (!gpu_sums_) gpu_sums_ = std::make_unique<GpuSums>();
    return *gpu_sums_;
  }

  int gpus_;
  std::map<int, Sum> sums_;
  std::shared_future<void> latest_;
  std::unique_ptr<GpuSums> gpu_sums_;
};

}  // namespace

// The job is never destroyed: its tensors would outlive the memory pool.
Job* start_mpi_job() {
  int threading = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading);
  require(threading >= MPI_THREAD_SERIALIZED, "this MPI library was built without threads");
  int rank = 0;
  int count = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &count);

  MPI_Comm machine = MPI_COMM_NULL;
  int local_rank = 0;
  int local_ranks = 0;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &machine);
  MPI_Comm_rank(machine, &local_rank);
  MPI_Comm_size(machine, &local_ranks);
  MPI_Comm_free(&machine);

  share_cores(local_ranks);
  if (rank != 0)
    require(std::freopen("/dev/null", "w", stdout) != nullptr, "cannot open /dev/null");
  return new MpiJob(rank, count, count_cards(take_card(local_rank), count));
}

}  // namespace onecu
