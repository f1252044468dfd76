# The public C++ API, and what `cmake --install` gives.
add_library(onecu-options STATIC model_options.cpp)
target_include_directories(onecu-options PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(onecu-options PUBLIC onecu-library)

if(NOT HDF5_FOUND OR SKBUILD)
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Shared, with the CUDA runtime inside it, so that a user's build needs to find nothing else.
add_library(onecu-api SHARED bp_network.cpp face_identification.cpp model.cpp)
add_library(onecu::onecu ALIAS onecu-api)
set_target_properties(onecu-api PROPERTIES
  OUTPUT_NAME onecu EXPORT_NAME onecu SOVERSION 1 INSTALL_RPATH_USE_LINK_PATH ON)
target_compile_features(onecu-api PUBLIC cxx_std_14)
target_include_directories(onecu-api INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(onecu-api PRIVATE onecu-options onecu-commands)
target_link_options(onecu-api PRIVATE LINKER:--exclude-libs,ALL)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/onecu)
write_basic_package_version_file(onecuConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS onecu-api EXPORT onecu INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(PROGRAMS $<TARGET_FILE:onecu> TYPE BIN)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE)
install(EXPORT onecu NAMESPACE onecu:: FILE onecuConfig.cmake DESTINATION ${package_folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/onecuConfigVersion.cmake DESTINATION ${package_folder})
