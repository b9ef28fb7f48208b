# The host twin: the GPU's kernels, compiled as C++ against tests/twin/hardware.h.

file(GLOB_RECURSE twin_kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
list(FILTER twin_kernels EXCLUDE REGEX "/runtime\\.cu$")
file(GLOB twin_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
add_library(tacet_twin OBJECT ${twin_kernels} ${twin_sources})
target_compile_definitions(tacet_twin PRIVATE TACET_GPU=twin TACET_HARDWARE_TWIN="tests/twin/hardware.h")
target_compile_options(tacet_twin PRIVATE -fno-strict-aliasing -fno-math-errno)
target_link_libraries(tacet_twin PRIVATE tacet)

# There are hundreds of kernels, and their time goes to the instructions, so only those are worth optimising.
set(twin_options -O1 -g0 ${kernel_sanitizer_options})
set_source_files_properties(${twin_kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${twin_options}")
set_source_files_properties(${twin_sources} PROPERTIES COMPILE_OPTIONS -O3)
