# The examples use only <tacet/tacet.h>. This folder also builds on its own, as a project of yours would:
# against an install, or with -DTACET_GIT=URL against a repository.
cmake_minimum_required(VERSION 3.22)
project(tacet_examples LANGUAGES CXX)

if(NOT TARGET tacet::tacet)
  if(TACET_GIT)
    include(FetchContent)
    FetchContent_Declare(tacet GIT_REPOSITORY ${TACET_GIT} GIT_TAG origin/HEAD)
    FetchContent_MakeAvailable(tacet)
  else()
    find_package(tacet REQUIRED)
  endif()
endif()

foreach(name tape custom_op train)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE tacet::tacet)
endforeach()
