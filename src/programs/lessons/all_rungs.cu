// Every rung in one program. Each ladder starts with its peers.
#include "programs/lessons/all_rungs.h"

#define ONECU_ALL_RUNGS
#include "peers.cuh"

// clang-format off
const lessons::AddRung cublas_in_fp32(lessons::cublas_rung<float>());
#include "matmul/1_naive.cu"
#include "matmul/2_coalesced.cu"
#include "matmul/3_shared_tiles.cu"
#include "matmul/4_register_tiles.cu"
#include "matmul/5_vector_loads.cu"
#include "matmul/6_double_buffer.cu"

const lessons::AddRung cublas_in_fp16(lessons::cublas_rung<half>());
#include "matmul/7_wmma.cu"
#include "matmul/8_wgmma.cu"

const lessons::AddRung copy_of_array(lessons::copy_rung(lessons::Sum::ladder()));
const lessons::AddRung cub_sum(lessons::cub_rung());
#include "reduce/1_divergent.cu"
#include "reduce/2_packed.cu"
#include "reduce/3_sequential.cu"
#include "reduce/4_add_on_load.cu"
#include "reduce/5_last_warp.cu"
#include "reduce/6_unrolled.cu"
#include "reduce/7_many_per_thread.cu"
#include "reduce/8_shuffles.cu"

#include "transpose/flip.cuh"
const lessons::AddRung copy_of_matrix(lessons::copy_rung(lessons::Flip::ladder()));
#include "transpose/1_naive.cu"
#include "transpose/2_shared_tile.cu"
#include "transpose/3_padded_tile.cu"
// clang-format on

void lessons::climb_all(const std::vector<std::string>& words) { climb(words); }
