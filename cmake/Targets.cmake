if(WEIR_SANITIZE)
  # Instrumented code is slow to optimise, and line tables are all that a report needs.
  add_compile_options(-fsanitize=${WEIR_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -O0 -g1)
  add_link_options(-fsanitize=${WEIR_SANITIZE})
endif()

# By default each target is one translation unit, which compiles several times faster and inlines
# across files. File-local names must therefore be unique within a target.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
if(NOT DEFINED CMAKE_UNITY_BUILD_BATCH_SIZE)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
endif()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

# weir_target(<target>)
#
# Sets the project's language standard and warnings. Dependent targets need only C++20.
function(weir_target target)
  target_compile_features(${target} PUBLIC cxx_std_20 PRIVATE cxx_std_23)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion)
  if(WEIR_WERROR)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
endfunction()

# weir_link_static_libstdcxx(<target>)
#
# Lets a shipped binary run where libstdc++ is older than the compiler's. The static copy is hidden,
# so a shared library such as cctz still binds to the system's: pass no stream, locale or exception
# between the two. libgcc_s stays shared, because glibc unwinds an exiting thread with it.
function(weir_link_static_libstdcxx target)
  # The sanitizer runtimes intercept functions of the shared libstdc++.
  if(NOT WEIR_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
    # libstdc++ calls arithmetic helpers that an older libgcc_s lacks. These libraries end the link
    # line of the caller's targets, so the helpers come from libgcc.a, which has no unwinder.
    set(CMAKE_CXX_STANDARD_LIBRARIES "${CMAKE_CXX_STANDARD_LIBRARIES} -l:libstdc++.a -lgcc"
        PARENT_SCOPE)
  endif()
endfunction()
