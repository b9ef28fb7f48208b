# Adds the kernels to the library.

tacet_include_all(rules.h kernels/math/rules/*.h)

file(GLOB cpu_sources CONFIGURE_DEPENDS kernels/cpu/*.cpp)
target_sources(tacet PRIVATE ${cpu_sources})
tacet_depend_on(OpenMP::OpenMP_CXX tacet::openblas)
if(TARGET tacet::onednn)
  target_sources(tacet PRIVATE kernels/cpu/onednn/multiply.cpp)
  tacet_depend_on(tacet::onednn)
else()
  target_sources(tacet PRIVATE kernels/cpu/no_onednn/multiply.cpp)
endif()

# kernels/cpu/simd/ is compiled once for each instruction set, each time into a namespace of its own.
# It is always optimised: shared helpers must be inlined, or the linker could keep an AVX copy for everyone.
file(GLOB target_sources CONFIGURE_DEPENDS kernels/cpu/simd/*.cpp)
function(add_cpu_target name)
  add_library(tacet_${name} OBJECT ${target_sources})
  target_compile_definitions(tacet_${name} PRIVATE TACET_TARGET=${name})
  target_compile_options(tacet_${name} PRIVATE -O2 -ftree-vectorize -ffp-contract=fast -fno-math-errno
                                               -fno-trapping-math ${kernel_sanitizer_options} ${ARGN})
  target_link_libraries(tacet_${name} PRIVATE xsimd)
  target_sources(tacet PRIVATE $<TARGET_OBJECTS:tacet_${name}>)
endfunction()
# Otherwise GCC calls a group's exponentials one after another, too far apart for the processor to overlap.
set(inline_everything max-inline-insns-single=2000 max-inline-insns-auto=2000 large-function-growth=1000 inline-unit-growth=1000)
list(TRANSFORM inline_everything PREPEND --param=)
set_source_files_properties(kernels/cpu/simd/formula.cpp PROPERTIES
                            COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:${inline_everything}>")
add_cpu_target(baseline)
add_cpu_target(exact -DTACET_F64)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_cpu_target(avx2 -mavx2 -mfma)
  # GCC 12 warns falsely about the undefined vectors inside its own AVX-512 headers.
  add_cpu_target(avx512 -mavx512f -mavx512dq -mavx512cd -mavx512bw -mfma -Wno-uninitialized
                 $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  file(GLOB bf16_sources CONFIGURE_DEPENDS kernels/cpu/simd/bf16/*.cpp)
  target_sources(tacet_avx512 PRIVATE ${bf16_sources})
  set_source_files_properties(${bf16_sources} PROPERTIES COMPILE_OPTIONS -mavx512bf16)
endif()

if(TACET_CUDA)
  include(kernels/cuda/cuda.cmake)
else()
  target_sources(tacet PRIVATE kernels/no_cuda/backend.cpp)
endif()

# The network between ranks. Each half is the real folder if its library was found, and a stub if not.
add_library(tacet_ranks OBJECT)
target_sources(tacet PRIVATE $<TARGET_OBJECTS:tacet_ranks>)
function(add_network_half source library)
  if(TARGET ${library})
    target_sources(tacet_ranks PRIVATE kernels/ranks/${source})
    target_link_libraries(tacet_ranks PRIVATE ${library})
    target_link_libraries(tacet INTERFACE $<LINK_ONLY:${library}>)
  else()
    target_sources(tacet_ranks PRIVATE kernels/ranks/no_${source})
  endif()
endfunction()
add_network_half(mpi/network.cpp tacet::mpi)
add_network_half(nccl/average.cpp tacet::nccl)
if(TARGET tacet::nccl)
  target_include_directories(tacet_ranks SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()
