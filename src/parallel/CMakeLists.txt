# MPI and NCCL, for the programs alone. No other folder includes this one.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

add_library(onecu-parallel STATIC mpi_job.cpp gpu_sums.cpp)
target_link_libraries(onecu-parallel PUBLIC onecu-library MPI::MPI_CXX)

if(CUDAToolkit_FOUND)
  set(nccl_hints ${NCCL_ROOT} ${CUDAToolkit_BIN_DIR}/..)
  find_path(ONECU_NCCL_INCLUDE nccl.h HINTS ${nccl_hints} PATH_SUFFIXES include)
  # PyTorch's wheel of NCCL has only the numbered name.
  find_library(ONECU_NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${nccl_hints} PATH_SUFFIXES lib)
endif()
if(CUDAToolkit_FOUND AND ONECU_NCCL_INCLUDE AND ONECU_NCCL_LIBRARY)
  message(STATUS "onecu: MPI, and NCCL from ${ONECU_NCCL_LIBRARY}")
  target_sources(onecu-parallel PRIVATE nccl_sums.cc)
  target_compile_definitions(onecu-parallel PRIVATE ONECU_WITH_NCCL)
  target_include_directories(onecu-parallel SYSTEM PRIVATE ${ONECU_NCCL_INCLUDE})
  target_link_libraries(onecu-parallel PRIVATE ${ONECU_NCCL_LIBRARY})
else()
  message(STATUS "onecu: MPI without NCCL")
endif()
