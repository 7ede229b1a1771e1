#include "support/temp_directory.hpp"

#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"

namespace weir::test {

// NOLINTBEGIN(concurrency-mt-unsafe): the environment changes only between tests.

TempDirectory::TempDirectory()
    : parent_(get_temp_directory()), path_(parent_ + "/weir-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) base::throw_system_error("cannot create " + path_);
  setenv("WEIR_DIR", path_.c_str(), 1);
}

TempDirectory::~TempDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
  setenv("WEIR_DIR", parent_.c_str(), 1);
}

std::string get_temp_directory() {
  const char* directory = std::getenv("WEIR_DIR");
  return directory != nullptr && *directory != '\0' ? directory : "/dev/shm";
}

// NOLINTEND(concurrency-mt-unsafe)

}  // namespace weir::test
