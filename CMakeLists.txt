cmake_minimum_required(VERSION 3.22)
project(tacet VERSION 0.1.0 DESCRIPTION "An attention laboratory" LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, RelWithDebInfo, Dev or Debug" FORCE)
endif()

option(TACET_CUDA "Compile the CUDA kernels" OFF)
option(TACET_ONEDNN "Use oneDNN for bf16 on Intel and Arm, where it is installed" ON)
option(TACET_MPI "Use MPI and NCCL, where they are installed" ${PROJECT_IS_TOP_LEVEL})
option(TACET_PROGRAM "Build and install the program, and install the library" ${PROJECT_IS_TOP_LEVEL})
option(TACET_PYTHON "Build the Python package, and the program that it brings" OFF)
option(TACET_TESTS "Build the tests and the examples" OFF)
option(TACET_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(TACET_CUDA STREQUAL AUTO)
  include(cmake/detect_gpu.cmake)
endif()
include(third_party/dependencies.cmake)
include(cmake/build_time.cmake)

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)  # or GCC notes at every rule that GCC 9 passed it otherwise
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-psabi>)
endif()
if(TACET_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Werror>")
endif()
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})

# Writes generated/NAME, which includes every header that matches. A new rule, base or part then needs only its
# file and its line in a table.
function(tacet_include_all name)
  file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${ARGN})
  list(TRANSFORM headers REPLACE "(.+)" "#include \"\\1\"\n")
  string(JOIN "" includes ${headers})
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/${name} CONTENT "#pragma once\n${includes}")
endfunction()

# Gives the target generated/NAME.h, with the text of every file that matches.
function(tacet_embed target name)
  file(GLOB files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${ARGN})
  set(header ${PROJECT_BINARY_DIR}/generated/${name}.h)
  set(command ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DNAME=${name} -DOUT=${header})
  set(script ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
  if(NOT EXISTS ${header})  # for tools that read the sources before any build
    execute_process(COMMAND ${command} "-DFILES=${files}" -P ${script})
  endif()
  add_custom_command(OUTPUT ${header} COMMAND ${command} "-DFILES=${files}" -P ${script} DEPENDS ${files} ${script} VERBATIM)
  target_sources(${target} PRIVATE ${header})
endfunction()

tacet_include_all(parts.h ops/attention/variants/*.h ops/attention/parts/*.h)

# The library. Its folders only include from those before them: kernels, engine, ops, nn.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS engine/*.cpp ops/*.cpp nn/*.cpp)
add_library(tacet STATIC ${library_sources})
target_compile_features(tacet PUBLIC cxx_std_20)
target_link_libraries(tacet PRIVATE ${CMAKE_DL_LIBS})
tacet_depend_on(fmt::fmt tacet::pcre2 tacet::utf8proc tacet::zlib tacet::zstd)
target_link_libraries(tacet PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> $<BUILD_INTERFACE:tacet::utfcpp>
                                    $<BUILD_INTERFACE:tacet::eigen>)
tacet_embed(tacet bundled_formulas formulas/*.attn)
include(kernels/kernels.cmake)
tacet_build_quickly(tacet BY_LAYER FILES 24 OPTIMISE -O2)
include(cmake/public.cmake)

if(TACET_PROGRAM OR TACET_PYTHON OR TACET_TESTS)
  add_subdirectory(apps)
endif()
if(TACET_PYTHON)
  add_subdirectory(python)
endif()
if(TACET_PROGRAM)
  include(cmake/install.cmake)
endif()
if(TACET_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
