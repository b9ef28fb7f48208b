# Everything but main is a library, so that tests can link it.
file(GLOB_RECURSE app_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER app_sources EXCLUDE REGEX "apps/(main\\.cpp|examples/)")
add_library(tacet_apps STATIC ${app_sources})
target_link_libraries(tacet_apps PUBLIC tacet fmt::fmt nlohmann_json::nlohmann_json tacet::eigen PRIVATE CLI11::CLI11 tacet::boost_math)
set_source_files_properties(cli/command_line.cpp PROPERTIES COMPILE_DEFINITIONS TACET_VERSION="${PROJECT_VERSION}")
tacet_build_quickly(tacet_apps BY_LAYER FILES 26 OPTIMISE ${apps_optimisation})

add_executable(tacet_cli main.cpp)
set_target_properties(tacet_cli PROPERTIES OUTPUT_NAME tacet)
target_link_libraries(tacet_cli PRIVATE tacet_apps)

if(TACET_TESTS)
  add_subdirectory(examples)
endif()
