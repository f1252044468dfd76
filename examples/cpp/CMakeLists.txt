# A project of its own, which finds an installed onecu. See docs/cpp.md.
cmake_minimum_required(VERSION 3.18)
project(onecu_example LANGUAGES CXX)

find_package(onecu 0.1 REQUIRED)

add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE onecu::onecu)

add_executable(label_parts label_parts.cpp)
target_link_libraries(label_parts PRIVATE onecu::onecu)

add_executable(regress regress.cpp)
target_link_libraries(regress PRIVATE onecu::onecu)

# Only a program that makes CUDA calls of its own needs the toolkit, and even it needs no nvcc.
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  add_executable(on_gpu on_gpu.cc)
  target_link_libraries(on_gpu PRIVATE onecu::onecu CUDA::cudart_static)
endif()
