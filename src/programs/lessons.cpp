// The matmul, reduce and transpose ladders in one table, beside cuBLAS and CUB.
// Standard: C++17
#include "cli/console.h"
#include "core/cuda_check.h"
#include "programs/lessons/all_rungs.h"

int main(int argc, char** argv) {
  return onecu::run_main(argc, argv, [](const std::vector<std::string>& words) {
    static_cast<void>(words);  // In a build without CUDA.
    ONECU_CUDA_ONLY(lessons::climb_all(words));
  });
}
