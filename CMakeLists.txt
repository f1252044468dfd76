cmake_minimum_required(VERSION 3.18)
file(STRINGS src/core/version.h version REGEX "kVersion")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(onecu VERSION ${version} LANGUAGES C CXX)  # FindHDF5 probes with the C compiler.

option(ONECU_CUDA "Build the CUDA back end if there is a toolkit" ON)
option(ONECU_PYTHON "Build the Python package; pip turns this on" OFF)
option(ONECU_WERROR "Treat the compiler's warnings as errors" OFF)
set(ONECU_ARCHS "$ENV{ONECU_ARCHS}" CACHE STRING
    "GPU targets, such as \"sm_80 compute_70\"; empty means this machine's card")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 14)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CUDA_STANDARD 14)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
# The libraries also go into two shared ones, which show only their public names.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
if(ONECU_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Werror>")
endif()

if(ONECU_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
endif()

# The library: everything but file formats and programs, so it needs no HDF5.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cpp)
file(GLOB_RECURSE io_sources CONFIGURE_DEPENDS src/io/*.cpp)
file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS src/programs/*.cpp)
file(GLOB entry_files CONFIGURE_DEPENDS src/programs/*.cpp)
list(REMOVE_ITEM library_sources ${io_sources} ${command_sources})
list(REMOVE_ITEM command_sources ${entry_files})

find_package(Threads REQUIRED)
add_library(onecu-library STATIC ${library_sources})
set_target_properties(onecu-library PROPERTIES OUTPUT_NAME onecu)
target_include_directories(onecu-library PUBLIC src)
target_link_libraries(onecu-library PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

if(ONECU_CUDA AND CMAKE_CUDA_COMPILER)
  # CMake's own list of architectures cannot name sm_90a before 3.26, so it is used only on request.
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    execute_process(
      COMMAND ${CMAKE_COMMAND} -E env "ONECU_ARCHS=${ONECU_ARCHS}"
              bash ${PROJECT_SOURCE_DIR}/scripts/gencode_flags.sh ${CMAKE_CUDA_COMPILER}
      OUTPUT_VARIABLE gencode_flags OUTPUT_STRIP_TRAILING_WHITESPACE
      ERROR_VARIABLE gencode_error RESULT_VARIABLE gencode_status)
    if(gencode_status)
      message(FATAL_ERROR "${gencode_error}")
    endif()
    set(CMAKE_CUDA_ARCHITECTURES OFF)
    set_target_properties(onecu-library PROPERTIES CUDA_ARCHITECTURES OFF)
  endif()
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  string(APPEND CMAKE_CUDA_FLAGS " ${gencode_flags} -lineinfo")
  message(STATUS "onecu: CUDA back end with ${CMAKE_CUDA_COMPILER} ${gencode_flags}")

  file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS src/*.cu)
  file(GLOB_RECURSE op_sources CONFIGURE_DEPENDS src/ops/*.cpp)
  # Ops instantiate kernels from their host-device functors.
  set_source_files_properties(${op_sources} PROPERTIES LANGUAGE CUDA)
  target_sources(onecu-library PRIVATE ${cuda_sources})
  target_compile_definitions(onecu-library PUBLIC ONECU_WITH_CUDA=1)
  target_link_libraries(onecu-library PUBLIC CUDA::cudart_static)
else()
  message(STATUS "onecu: CPU back end only")
endif()

find_package(HDF5 COMPONENTS C)
if(HDF5_FOUND)
  add_library(onecu-commands STATIC ${io_sources} ${command_sources})
  target_include_directories(onecu-commands SYSTEM PUBLIC ${HDF5_C_INCLUDE_DIRS})
  target_link_libraries(onecu-commands PUBLIC onecu-library ${HDF5_C_LIBRARIES})
  foreach(entry IN LISTS entry_files)
    get_filename_component(name ${entry} NAME_WE)
    string(REGEX REPLACE "^onecu-main$" "onecu" program "onecu-${name}")
    add_executable(${program} ${entry})
    target_link_libraries(${program} PRIVATE onecu-commands)
  endforeach()
else()
  message(WARNING "HDF5 was not found (Debian: libhdf5-dev), so the programs will not be built")
endif()

add_subdirectory(api)
if(ONECU_PYTHON)
  add_subdirectory(python)
endif()

find_package(GTest)
file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
if(GTest_FOUND AND test_sources)
  enable_testing()
  add_executable(onecu-tests ${test_sources})
  target_link_libraries(onecu-tests PRIVATE onecu-library GTest::Main)
  # One process for all: on a GPU, each process pays for a CUDA context.
  add_test(NAME onecu-tests COMMAND onecu-tests)
endif()
