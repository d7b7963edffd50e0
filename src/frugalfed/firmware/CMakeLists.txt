# In your own project: add_subdirectory(THIS_FOLDER), and link to the target frugalfed.
cmake_minimum_required(VERSION 3.16)
project(frugalfed C)

add_library(frugalfed frugalfed.c)
target_include_directories(frugalfed PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features(frugalfed PUBLIC c_std_99)
if(NOT MSVC)
  target_compile_options(frugalfed PRIVATE -ffp-contract=off)
  target_link_libraries(frugalfed PUBLIC m)
endif()

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  add_executable(device example/main.c example/csv.c example/board_host.c example/board_alone.c)
  target_link_libraries(device frugalfed)
endif()
