#include <mpi.h>
#include <nccl.h>

#include "parallel/gpu_sums.h"

namespace onecu {
namespace {

void check_nccl(ncclResult_t status, const char* action) {
  require(status == ncclSuccess, "NCCL: ", action, ": ", ncclGetErrorString(status));
}

class NcclSums : public GpuSums {
 public:
  NcclSums(int rank, int count) {
    ncclUniqueId id{};
    if (rank == 0) check_nccl(ncclGetUniqueId(&id), "making an id");
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    check_nccl(ncclCommInitRank(&communicator_, count, id, rank), "joining the other ranks");
  }
  ~NcclSums() override { ncclCommDestroy(communicator_); }

 private:
  void queue_sum(const Tensor& values) override {
    check_nccl(ncclAllReduce(values.data(), values.data(), values.elements(), ncclFloat, ncclSum,
                             communicator_, current_stream()),
               "summing");
  }

  ncclComm_t communicator_ = nullptr;
};

}  // namespace

std::unique_ptr<GpuSums> make_nccl_sums(int rank, int count) {
  return std::make_unique<NcclSums>(rank, count);
}

}  // namespace onecu
