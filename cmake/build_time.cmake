# Keeps a clean build short. Most of a small file's time goes to the headers that it shares with its
# neighbours, so neighbours are compiled together; and only the kernels need the optimiser's full effort.
#
# The build types Dev (-O1) and Debug do neither: there, an edit recompiles one small file.

if(NOT CMAKE_CXX_FLAGS_DEV)
  set(CMAKE_CXX_FLAGS_DEV -O1)
endif()

# A kernel is inlined into one long function, and a check of its own at every pointer takes GCC minutes a
# file. There the sanitizers keep their checks of addresses and of arithmetic, and make the first by calls.
set(kernel_sanitizer_options "")
set(apps_optimisation -O1)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=address" AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(kernel_sanitizer_options -O1 -fno-sanitize=alignment,null,pointer-overflow,object-size,vptr,bool,enum,nonnull-attribute
                               -fno-sanitize-address-use-after-scope --param=asan-instrumentation-with-call-threshold=0)
  set(apps_optimisation -O0)
endif()

# Joins the target's sources into unity files of at most FILES sources: for each folder, or with BY_LAYER for
# each of the top folders.
function(tacet_build_quickly target)
  cmake_parse_arguments(PARSE_ARGV 1 wanted "BY_LAYER" "FILES;OPTIMISE" "")
  if(CMAKE_BUILD_TYPE MATCHES "^(Dev|Debug)$")
    return()
  endif()
  target_compile_options(${target} PRIVATE ${wanted_OPTIMISE})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${source})
    cmake_path(GET folder PARENT_PATH folder)
    if(wanted_BY_LAYER)
      string(REGEX REPLACE "/.*" "" folder ${folder})
    endif()
    string(MAKE_C_IDENTIFIER ${folder} folder)
    list(LENGTH files_in_${folder} earlier)
    list(APPEND files_in_${folder} ${source})
    math(EXPR batch "${earlier} / ${wanted_FILES}")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder}_${batch})
  endforeach()
endfunction()
