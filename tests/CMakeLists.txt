file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
add_executable(tacet_tests ${test_sources})
target_link_libraries(tacet_tests PRIVATE tacet_apps Catch2::Catch2)
tacet_build_quickly(tacet_tests FILES 6 OPTIMISE -O0)
# Catch2's main needs its header in a form that no test file may share.
set_source_files_properties(support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
include(twin/twin.cmake)

# One ctest for each file, without its hidden ([.slow]) cases.
list(FILTER test_sources INCLUDE REGEX "_test\\.cpp$")
list(TRANSFORM test_sources REPLACE "^.*/([^/]*)_test\\.cpp$" "\\1" OUTPUT_VARIABLE test_names)
list(REMOVE_DUPLICATES test_names)
foreach(name IN LISTS test_names)
  add_test(NAME ${name} COMMAND tacet_tests --filenames-as-tags "[#${name}_test]~[.]")
endforeach()

add_test(NAME example_tape COMMAND example_tape)
add_test(NAME example_custom_op COMMAND example_custom_op)
add_test(NAME example_train COMMAND example_train)
set_tests_properties(example_tape PROPERTIES PASS_REGULAR_EXPRESSION "y = 2\\.000 x \\+ 1\\.000")
set_tests_properties(example_train PROPERTIES PASS_REGULAR_EXPRESSION "validation loss [12]\\.")

# Tests run side by side, so an idle thread must sleep: one that spins would take another test's core.
get_directory_property(all_tests TESTS)
set_tests_properties(${all_tests} PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive TIMEOUT 1200)
