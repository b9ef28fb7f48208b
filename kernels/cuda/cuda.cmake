# Adds the CUDA back end to the library.

# Compile for the card that is here. With none, or one that is too old, take 8.0 with its PTX, which the
# driver compiles for any later card.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capabilities ERROR_QUIET)
  set(architecture 80)
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
  if(capabilities MATCHES "^([0-9]+)\\.([0-9])")
    set(found ${CMAKE_MATCH_1}${CMAKE_MATCH_2})
    if(found GREATER_EQUAL 75 AND known MATCHES "sm_${found}\n")
      set(architecture ${found})
    endif()
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architecture} CACHE STRING "GPU architectures to compile for")
endif()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # which does not know nvcc's flag
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cu ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
file(GLOB hopper_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/attention/hopper/*.cu)
list(REMOVE_ITEM cuda_sources ${hopper_sources})
add_library(tacet_cuda OBJECT ${cuda_sources})
target_include_directories(tacet_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})

# NVRTC compiles formulas, and attention in f16, with the headers that built the program.
tacet_embed(tacet_cuda kernel_headers kernels/attention.h kernels/types.h kernels/math/*.h kernels/math/formula/*.h
            kernels/math/rules/*.h kernels/math/rows/time.h kernels/cuda/*.h kernels/cuda/attention/*.h)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/nvrtc.cpp PROPERTIES
                            COMPILE_DEFINITIONS TACET_CUDA_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")

# Denormals are flushed, as on the CPU.
target_compile_options(tacet_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--ftz=true>")
if(TACET_WERROR)
  target_compile_options(tacet_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>")
endif()
# The PTX and the machine code are kept as files too: the virtual card runs the one, and .ci/counts reads the other.
set(TACET_PTX_FOLDER ${PROJECT_BINARY_DIR}/ptx)
file(MAKE_DIRECTORY ${TACET_PTX_FOLDER})
target_compile_options(tacet_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--keep;--keep-dir=${TACET_PTX_FOLDER}>")
# In attention a division good to two units in the last place will do, and needs no subroutine.
set(attention_sources ${cuda_sources})
list(FILTER attention_sources INCLUDE REGEX "/attention/[^/]*$")
set_source_files_properties(${attention_sources} PROPERTIES COMPILE_OPTIONS --prec-div=false)

# Hopper's own instructions need a target of their own, which no other card runs.
if(CMAKE_CUDA_ARCHITECTURES MATCHES "(^|;)(90|all)")
  add_library(tacet_hopper OBJECT ${hopper_sources})
  set_target_properties(tacet_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(tacet_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a --ftz=true --prec-div=false
                                              $<$<BOOL:${TACET_WERROR}>:--Werror=all-warnings>)
  set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/attention/choose.cu PROPERTY COMPILE_DEFINITIONS TACET_HAS_HOPPER_KERNELS)
  target_sources(tacet PRIVATE $<TARGET_OBJECTS:tacet_hopper>)
endif()

# The static runtime looks for the driver only when it is first called, so the program starts without one.
target_sources(tacet PRIVATE $<TARGET_OBJECTS:tacet_cuda>)
target_link_libraries(tacet INTERFACE $<LINK_ONLY:CUDA::cudart_static> $<LINK_ONLY:CUDA::cublasLt>
                                      $<LINK_ONLY:CUDA::cublas>)
