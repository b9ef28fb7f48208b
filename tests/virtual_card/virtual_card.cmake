# The virtual card, and the program and the tests linked against it. Its objects come before NVIDIA's libraries
# on the linker's line, so their functions are the ones that the unchanged back end calls.

file(GLOB card_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
list(FILTER card_sources EXCLUDE REGEX "_test\\.cpp$")
add_library(tacet_virtual_card OBJECT ${card_sources})
target_compile_definitions(tacet_virtual_card PRIVATE TACET_PTX_FOLDER="${TACET_PTX_FOLDER}")
if(CMAKE_CUDA_ARCHITECTURES MATCHES "(^|;)75")
  set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/card.cpp PROPERTY COMPILE_DEFINITIONS TACET_PLAYS_T4)
endif()
# It runs only where it was built, and its loops over a warp's lanes are made for vectors.
target_compile_options(tacet_virtual_card PRIVATE -O3 -march=native -fopenmp-simd -fno-math-errno -fno-strict-aliasing)
target_include_directories(tacet_virtual_card SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(tacet_virtual_card PRIVATE fmt::fmt tacet::openblas)

add_executable(tacet_on_card ${PROJECT_SOURCE_DIR}/apps/main.cpp)
target_link_libraries(tacet_on_card PRIVATE tacet_virtual_card tacet_apps)

file(GLOB card_tests CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*_test.cpp)
add_executable(tacet_card_tests ${card_tests})
target_compile_options(tacet_card_tests PRIVATE -O0)
target_compile_definitions(tacet_card_tests PRIVATE TACET_ON_CARD="$<TARGET_FILE:tacet_on_card>")
target_link_libraries(tacet_card_tests PRIVATE tacet_virtual_card tacet_test_cases tacet_emulator)
add_dependencies(tacet_card_tests tacet_on_card)

add_test(NAME virtual_card COMMAND tacet_card_tests "[virtual_card]~[.]")
