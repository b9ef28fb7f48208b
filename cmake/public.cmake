# tacet::tacet: the library as its users see it. They get one header, and none of the checkout's.

set(public_header ${PROJECT_BINARY_DIR}/include/tacet/tacet.h)
file(GLOB_RECURSE library_headers CONFIGURE_DEPENDS kernels/types.h engine/*.h ops/*.h nn/*.h)
add_custom_command(
  OUTPUT ${public_header}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUT=${public_header} -P
          ${CMAKE_CURRENT_LIST_DIR}/amalgamate.cmake
  DEPENDS ${CMAKE_CURRENT_LIST_DIR}/amalgamate.cmake ${CMAKE_CURRENT_LIST_DIR}/tacet.h ${library_headers}
  VERBATIM)
add_custom_target(tacet_header ALL DEPENDS ${public_header})

add_library(tacet_public INTERFACE)
add_library(tacet::tacet ALIAS tacet_public)
add_dependencies(tacet_public tacet_header)
target_include_directories(tacet_public INTERFACE $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
target_link_libraries(tacet_public INTERFACE tacet)
