// Prints the three most frequent words in some files: read -> split (two processes) -> count.

#include <cctype>
#include <fstream>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include <weir/stage.hpp>

#include "processes.hpp"

namespace stage = weir::stage;

// Reads only as many lines as the queue has free capacity for.
void read_lines(std::span<std::ifstream> files, const weir::Queue& lines) {
  stage::source(lines, [&](std::size_t count, stage::Emitter& out) {
    for (std::string line; count > 0 && !files.empty();) {
      if (std::getline(files.front(), line)) {
        out.emit(line);
        --count;
      } else {
        files = files.subspan(1);
      }
    }
    return files.empty() ? stage::Supply::done : stage::Supply::more;
  });
}

void split_line(const weir::Message& line, stage::Emitter& out) {
  std::string word;
  for (const char letter : std::string{line.text()} + ' ') {
    const auto byte = static_cast<unsigned char>(letter);
    if (std::isalpha(byte) != 0 || byte >= 0x80) {
      word += static_cast<char>(std::tolower(byte));
    } else if (!word.empty()) {
      out.emit(std::exchange(word, {}));
    }
  }
}

void count_words(const weir::Queue& words) {
  std::map<std::string, long> counts;
  stage::consume_batches(words, {.size = 256}, [&](weir::Batch& batch) {
    for (const weir::Message& word : batch) ++counts[std::string{word.text()}];
  });

  std::multimap<long, std::string, std::greater<>> most_frequent;
  for (const auto& [word, count] : counts) {
    most_frequent.emplace(count, word);
    if (most_frequent.size() > 3) most_frequent.erase(std::prev(most_frequent.end()));
  }
  for (const auto& [count, word] : most_frequent) std::cout << count << ' ' << word << '\n';
}

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("usage: example_word_count FILE...");
  std::vector<std::ifstream> files;
  for (const char* path : std::span{argv + 1, argv + argc}) {
    std::ifstream& file = files.emplace_back(path);
    file.peek();
    if (file.fail()) throw std::system_error(errno, std::generic_category(), path);
  }

  const auto lines = weir::Queue::create_temporary({.capacity = 256});
  const auto words = weir::Queue::create_temporary({.capacity = 1024});
  for (int worker = 0; worker < 2; ++worker) {
    spawn([&] { stage::transform(lines, words, split_line); });
  }
  spawn([&] { count_words(words); });
  read_lines(files, lines);
  return join_all();  // Each stage exits when its input is closed and drained.
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
