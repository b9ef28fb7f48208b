# The emulator: the GPU's kernels, compiled as C++ against tests/emulator/hardware.h.

file(GLOB_RECURSE emulator_kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
list(FILTER emulator_kernels EXCLUDE REGEX "/runtime\\.cu$")
file(GLOB emulator_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
add_library(tacet_emulator OBJECT ${emulator_kernels} ${emulator_sources})
target_compile_definitions(tacet_emulator PRIVATE TACET_GPU=emulator TACET_EMULATED_HARDWARE="tests/emulator/hardware.h"
                           TACET_EMULATED_HOPPER="tests/emulator/hopper.h" TACET_HAS_HOPPER_KERNELS)
target_compile_definitions(tacet_emulator PRIVATE TACET_COMPILER="${CMAKE_CXX_COMPILER}" TACET_SOURCES="${PROJECT_SOURCE_DIR}")
set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/compiled_rule.cpp PROPERTY COMPILE_DEFINITIONS TACET_BUILD_FOLDER="${PROJECT_BINARY_DIR}")
target_compile_options(tacet_emulator PRIVATE -fno-strict-aliasing -fno-math-errno)
target_link_libraries(tacet_emulator PRIVATE tacet)

# There are hundreds of kernels, and their time goes to the instructions, so only those are worth optimising.
set(emulator_options -O1 -g0 ${kernel_sanitizer_options})
set_source_files_properties(${emulator_kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${emulator_options}")
set_source_files_properties(${emulator_sources} PROPERTIES COMPILE_OPTIONS -O3)
