file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
list(FILTER test_sources EXCLUDE REGEX "/virtual_card/")
add_library(tacet_test_cases OBJECT ${test_sources})
target_link_libraries(tacet_test_cases PUBLIC tacet_apps Catch2::Catch2 tacet::openblas tacet::zlib tacet::zstd)
tacet_build_quickly(tacet_test_cases FILES 6 OPTIMISE -O0)
# Catch2's main needs its header in a form that no test file may share.
set_source_files_properties(support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(apps/run_test.cpp apps/positions_test.cpp apps/compare_reuse_test.cpp
                            apps/stored_runs_test.cpp PROPERTIES
                            COMPILE_DEFINITIONS TACET_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
set_source_files_properties(apps/bad_day_test.cpp nn/hugging_face_test.cpp PROPERTIES
                            COMPILE_DEFINITIONS TACET_PROGRAM_PATH="${PROJECT_BINARY_DIR}/tacet")
include(emulator/emulator.cmake)
add_executable(tacet_tests)
set_target_properties(tacet_tests PROPERTIES ENABLE_EXPORTS ON)  # for the rules that the emulator compiles
add_dependencies(tacet_tests tacet_cli)
target_link_libraries(tacet_tests PRIVATE tacet_test_cases tacet_emulator)
if(TACET_CUDA)
  include(virtual_card/virtual_card.cmake)
endif()

add_executable(ask_tacet peers/ask_tacet.cpp)
target_compile_options(ask_tacet PRIVATE -O0)
target_link_libraries(ask_tacet PRIVATE tacet fmt::fmt nlohmann_json::nlohmann_json)

# One ctest for each file, without its hidden ([.slow]) cases.
list(FILTER test_sources INCLUDE REGEX "_test\\.cpp$")
list(TRANSFORM test_sources REPLACE "^.*/([^/]*)_test\\.cpp$" "\\1" OUTPUT_VARIABLE test_names)
list(REMOVE_DUPLICATES test_names)
foreach(name IN LISTS test_names)
  add_test(NAME ${name} COMMAND tacet_tests --filenames-as-tags "[#${name}_test]~[.]")
endforeach()

# The attention kernels again, as a processor without AVX runs them.
add_test(NAME conformance_baseline COMMAND tacet_tests "[conformance]~[gpu]~[.]")
set_property(TEST conformance_baseline PROPERTY ENVIRONMENT TACET_CPU=baseline)
foreach(cpu baseline avx2)  # the delta rule's chunks are cut up differently for each width of vector
  add_test(NAME delta_rule_${cpu} COMMAND tacet_tests "[delta_rule]~[gpu]~[.]")
  set_property(TEST delta_rule_${cpu} PROPERTY ENVIRONMENT TACET_CPU=${cpu})
endforeach()

# bf16 is multiplied in three ways: as the processor prefers, by widening, and by oneDNN.
foreach(cpu avx2 onednn)
  add_test(NAME bf16_${cpu} COMMAND tacet_tests "[bf16]")
  set_property(TEST bf16_${cpu} PROPERTY ENVIRONMENT TACET_CPU=${cpu})
endforeach()

add_test(NAME unknown_cpu COMMAND tacet_cli list)
set_tests_properties(unknown_cpu PROPERTIES ENVIRONMENT TACET_CPU=AVX2 PASS_REGULAR_EXPRESSION "^tacet: TACET_CPU must be")

if(TARGET tacet::mpi AND MPIEXEC_EXECUTABLE)
  foreach(name two_ranks rank_leaves)
    add_test(NAME ${name} COMMAND ${MPIEXEC_EXECUTABLE} -n 2 $<TARGET_FILE:tacet_tests> [${name}])
    # OpenMPI's settings: shared memory and loopback only, even in a container with one core, as root.
    set_property(TEST ${name} PROPERTY ENVIRONMENT OMP_NUM_THREADS=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
                 OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_rmaps_base_oversubscribe=1
                 OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_plm=isolated
                 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1)
  endforeach()
endif()

add_test(NAME example_tape COMMAND example_tape)
add_test(NAME example_custom_op COMMAND example_custom_op)
add_test(NAME example_train COMMAND example_train)
set_tests_properties(example_tape PROPERTIES PASS_REGULAR_EXPRESSION "y = 2\\.000 x \\+ 1\\.000")
set_tests_properties(example_train PROPERTIES PASS_REGULAR_EXPRESSION "validation loss [12]\\.")

# Tests run side by side, so an idle thread must sleep: one that spins would take another test's core.
get_directory_property(all_tests TESTS)
set_property(TEST ${all_tests} APPEND PROPERTY ENVIRONMENT OMP_WAIT_POLICY=passive)

# The C++ in the docs. `.ci/docs.py` writes the source, then builds and runs this.
set_source_files_properties(${PROJECT_BINARY_DIR}/snippets.cpp PROPERTIES GENERATED ON)
add_executable(tacet_snippets EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/snippets.cpp)
target_compile_options(tacet_snippets PRIVATE -O0 -Wno-unused)
target_link_libraries(tacet_snippets PRIVATE tacet::tacet)
