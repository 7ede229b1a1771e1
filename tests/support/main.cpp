#include <gtest/gtest.h>

#include <csignal>
#include <optional>

#include "support/temp_directory.hpp"

namespace {

class TempDirectoryListener : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override { directory_.emplace(); }
  void OnTestEnd(const testing::TestInfo& /*test*/) override { directory_.reset(); }

  std::optional<weir::test::TempDirectory> directory_;
};

}  // namespace

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);  // A write to an exited child must not kill the test.
  testing::InitGoogleTest(&argc, argv);
  testing::UnitTest::GetInstance()->listeners().Append(new TempDirectoryListener);
  return RUN_ALL_TESTS();
}
