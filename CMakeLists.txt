cmake_minimum_required(VERSION 3.22)
project(tacet VERSION 0.1.0 DESCRIPTION "An attention laboratory" LANGUAGES CXX)

option(TACET_CUDA "Compile the CUDA kernels" OFF)
option(TACET_TESTS "Build the tests" OFF)
option(TACET_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(third_party/dependencies.cmake)

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
if(TACET_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Werror>")
endif()
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})

# The library. Its folders only include from those before them: kernels, engine, ops, nn.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS engine/*.cpp ops/*.cpp nn/*.cpp)
add_library(tacet STATIC ${library_sources})
add_library(tacet::tacet ALIAS tacet)
target_compile_features(tacet PUBLIC cxx_std_20)
target_link_libraries(tacet PRIVATE fmt::fmt nlohmann_json::nlohmann_json ${PCRE2_LIBRARY})
target_include_directories(tacet SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR})
include(kernels/kernels.cmake)

add_subdirectory(apps)
if(TACET_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
