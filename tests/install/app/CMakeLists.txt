# A user's project. It builds the two programs in PROGRAMS against weir's source or an installation.
cmake_minimum_required(VERSION 4.4)
project(app LANGUAGES CXX)

if(WEIR_URL)
  include(FetchContent)
  FetchContent_Declare(weir GIT_REPOSITORY ${WEIR_URL} GIT_TAG main)
  FetchContent_MakeAvailable(weir)
else()
  find_package(weir 0.1 REQUIRED)
endif()

foreach(program producer consumer)
  add_executable(${program} ${PROGRAMS}/${program}.cpp)
  target_link_libraries(${program} PRIVATE weir::weir)
  target_compile_options(${program} PRIVATE -Wall -Wextra -Werror)
endforeach()
