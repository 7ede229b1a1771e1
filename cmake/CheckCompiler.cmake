# tools/check-toolchain makes the same check, before any package is installed.
include(CheckCXXSourceCompiles)
check_cxx_source_compiles([[
  #include <version>
  #if _GLIBCXX_RELEASE < 16 || (defined(__clang__) && __clang_major__ < 22)
  #error
  #endif
  int main() {}
]] WEIR_COMPILER_IS_SUPPORTED)

if(NOT WEIR_COMPILER_IS_SUPPORTED)
  unset(WEIR_COMPILER_IS_SUPPORTED CACHE)
  message(FATAL_ERROR
    "weir requires GCC 16 or later, or Clang 22 with GCC 16's libstdc++, but ${CMAKE_CXX_COMPILER} "
    "is ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}. Set CXX, and run cmake with --fresh. "
    "See \"Toolchain\" in docs/install.md.")
endif()
