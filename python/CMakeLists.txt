# The Python package. It is laid out whole in this folder's build folder, which the tests import.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# It links no HDF5, since h5py brings its own.
set(io ${PROJECT_SOURCE_DIR}/src/io)
file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS ${binding_sources}
                    ${io}/folders.cpp ${io}/input_file.cpp ${io}/txt_weights.cpp)
target_link_libraries(_native PRIVATE onecu-options)
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)

set(package ${CMAKE_CURRENT_BINARY_DIR}/onecu)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     onecu/*.py onecu/*.pyi onecu/py.typed)
foreach(module IN LISTS modules)
  add_custom_command(OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/${module}
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${module}
    DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${module})
endforeach()
list(TRANSFORM modules PREPEND ${CMAKE_CURRENT_BINARY_DIR}/)
# The package shares these modules with reference/, which runs without it.
set(files_package ${CMAKE_CURRENT_BINARY_DIR}/onecu_files)
file(GLOB files_modules CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/onecu_files/*.py
     ${PROJECT_SOURCE_DIR}/onecu_files/py.typed)
set(demo ${PROJECT_SOURCE_DIR}/data/demo/weights.h5 ${PROJECT_SOURCE_DIR}/data/demo/digits.h5)
file(MAKE_DIRECTORY ${package}/demo ${package}/bin ${files_package})
add_custom_target(onecu-package ALL DEPENDS ${modules}
  COMMAND ${CMAKE_COMMAND} -E copy_if_different ${files_modules} ${files_package}
  COMMAND ${CMAKE_COMMAND} -E copy_if_different ${demo} ${package}/demo)
add_dependencies(onecu-package _native)
if(TARGET onecu)
  add_custom_command(TARGET onecu-package POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E copy_if_different $<TARGET_FILE:onecu> ${package}/bin)
  add_dependencies(onecu-package onecu)
endif()

if(SKBUILD)
  install(DIRECTORY ${package} ${files_package} DESTINATION . USE_SOURCE_PERMISSIONS)
endif()
