# `cpack` in the build directory builds a .deb of everything that `cmake --install` installs.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "weir" CACHE STRING "The package's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION "A slow consumer slows its producers, and a crash loses nothing.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ${WEIR_BUILD_TOOLS})
if(TARGET weir::jobs)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libsqlite3-dev, libpq-dev, libcctz-dev") # To link weir::jobs.
endif()
include(CPack)
