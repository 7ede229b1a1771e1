#pragma once

#include <string>

namespace weir::test {

/// Creates a subdirectory of the queue directory and sets `WEIR_DIR` to it. The destructor deletes
/// it recursively. Every test runs inside one.
class TempDirectory {
 public:
  TempDirectory();
  TempDirectory(const TempDirectory&) = delete;
  TempDirectory& operator=(const TempDirectory&) = delete;
  ~TempDirectory();

 private:
  std::string parent_;
  std::string path_;
};

/// The running test's `WEIR_DIR`, which may also contain files other than queues.
[[nodiscard]] std::string get_temp_directory();

}  // namespace weir::test
