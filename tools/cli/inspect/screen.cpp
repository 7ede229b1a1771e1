#include "inspect/screen.hpp"

#include <curses.h>
#include <langinfo.h>

#include <algorithm>
#include <clocale>
#include <string_view>

#include "common/command_error.hpp"
#include "common/output.hpp"

namespace weir::cli {
namespace {

/// Returns whether the encoding is UTF-8.
bool set_user_locale() {
  std::setlocale(LC_CTYPE, "");
  return std::string_view{nl_langinfo(CODESET)} == "UTF-8";
}

short get_color_pair(Style style) {
  return static_cast<short>(style);
}

int get_attributes(Style style) {
  if (style == Style::heading) return A_BOLD;
  if (style == Style::dim) return A_DIM;
  return is_color_enabled() ? COLOR_PAIR(get_color_pair(style)) : 0;
}

void draw_line(int row, const Dashboard::Line& line) {
  wmove(stdscr, row, 0);
  for (const Dashboard::Span& span : line) {
    wattrset(stdscr, get_attributes(span.style));
    waddstr(stdscr, span.text.c_str());
  }
}

}  // namespace

Screen::Screen() : unicode_(set_user_locale()), terminal_(newterm(nullptr, stdout, stdin)) {
  if (terminal_ == nullptr) {
    throw CommandError(ExitCode::error,
                       "cannot draw on this terminal: check $TERM, or use `weir top -n 1`");
  }
  cbreak();
  noecho();
  curs_set(0);
  keypad(stdscr, true);
  nodelay(stdscr, true);
  if (is_color_enabled()) {
    start_color();
    use_default_colors();
    init_pair(get_color_pair(Style::ok), COLOR_GREEN, -1);
    init_pair(get_color_pair(Style::warning), COLOR_YELLOW, -1);
    init_pair(get_color_pair(Style::error), COLOR_RED, -1);
  }
}

Screen::~Screen() {
  endwin();
  delscreen(terminal_);
}

void Screen::draw(const Dashboard& dashboard) {
  const auto lines = dashboard.render_lines(static_cast<std::size_t>(COLS), unicode_);
  const int line_count = static_cast<int>(lines.size());
  const int row_count = LINES - 1;
  scroll_offset_ = std::clamp(scroll_offset_, 0, std::max(0, line_count - row_count));

  werase(stdscr);
  draw_line(0, lines.front());
  for (int row = 1; row < std::min(row_count, line_count); ++row) {
    const int index = scroll_offset_ + row;
    draw_line(row, lines.at(static_cast<std::size_t>(index)));
  }
  draw_line(row_count,
            {{line_count > row_count ? "q quits; arrows scroll" : "q quits", Style::dim}});
  wrefresh(stdscr);
}

bool Screen::read_keys() {
  for (int key = wgetch(stdscr); key != ERR; key = wgetch(stdscr)) {
    if (key == 'q' || key == 'Q') return false;
    if (key == KEY_DOWN || key == 'j') ++scroll_offset_;
    if (key == KEY_UP || key == 'k') --scroll_offset_;
    if (key == KEY_NPAGE || key == ' ') scroll_offset_ += LINES - 2;
    if (key == KEY_PPAGE) scroll_offset_ -= LINES - 2;
  }
  return true;
}

}  // namespace weir::cli
