#pragma once

#include "inspect/dashboard.hpp"

struct screen;

namespace weir::cli {

/// A full-screen ncurses session. The destructor restores the terminal.
class Screen {
 public:
  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  /// Draws the dashboard, with a fixed header and a scrolling body.
  void draw(const Dashboard& dashboard);
  /// Handles all pending key presses. Returns false on the quit key.
  [[nodiscard]] bool read_keys();

 private:
  bool unicode_;
  ::screen* terminal_;
  int scroll_offset_ = 0;
};

}  // namespace weir::cli
