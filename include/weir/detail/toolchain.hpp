#pragma once

// Every public header includes this one, directly or not, before its first declaration. The
// messages are missing includes because those stop the compiler, whereas #error would be followed
// by hundreds of other errors.

#if __cplusplus < 202002L
#include "weir requires C++20 or later: compile with -std=c++20"
#endif

#include <version>

#if defined(_GLIBCXX_RELEASE) && _GLIBCXX_RELEASE < 16
#include "weir requires the libstdc++ of GCC 16 or later"
#endif
