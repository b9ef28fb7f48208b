file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
add_executable(tacet_tests ${test_sources})
target_link_libraries(tacet_tests PRIVATE tacet_apps Catch2::Catch2)
add_test(NAME unit COMMAND tacet_tests)
