// The weir command compared with shell tools, including start-up. Input and output are memfd files,
// and the output must equal the input.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <vector>

#include "workloads/single_process.hpp"

namespace bench {
namespace {

using Command = std::vector<std::string>;

class MemoryFile {
 public:
  explicit MemoryFile(const std::string& text = {}) {
    require(pwrite(fd(), text.data(), text.size(), 0) == std::ssize(text), "short pwrite");
  }
  [[nodiscard]] int fd() const { return file_.get(); }
  [[nodiscard]] std::string read_text() const {
    std::string text(static_cast<std::size_t>(check_call(lseek(fd(), 0, SEEK_END), "lseek")), '\0');
    require(pread(fd(), text.data(), text.size(), 0) == std::ssize(text), "short pread");
    return text;
  }

 private:
  FileDescriptor file_{memfd_create("weir-bench", MFD_CLOEXEC), "memfd_create"};
};

// Copies lines from `input` through `reader` to `output`, and returns the elapsed nanoseconds.
using Pipeline = double (*)(const Command& reader, int input, int output);

double time_queue(const Command& reader, int input, int output) {
  const TempQueue queue;
  Command command = reader;
  command.insert(command.begin() + 2, queue->name());
  return time_call([&] {
    Child reader_process{command, -1, output};
    Child{Command{BENCH_WEIR, "push", queue->name()}, input}.join();
    queue->close();
    reader_process.join();
  });
}

double time_pipe(const Command& reader, int input, int output) {
  DescriptorPair pipe = DescriptorPair::create_pipe();
  return time_call([&] {
    Child reader_process{reader, pipe.reader.get(), output};
    Child{Command{"cat"}, input, pipe.writer.get()}.join();
    pipe.writer = {};
    reader_process.join();
  });
}

// Sends `per_second` numbered lines for each second of the row, padded to `width`.
void add_pipeline_row(const std::string& name, Pipeline pipeline, const Command& reader,
                      double per_second, std::size_t width = 0) {
  add_row(name, [=] {
    const double seconds = std::chrono::duration<double>{get_row_duration()}.count();
    const auto line_count =
        std::max<std::size_t>(static_cast<std::size_t>(per_second * seconds), 1);
    std::string text;
    for (std::size_t n = 0; n < line_count; ++n) {
      const std::size_t start = text.size();
      text += std::to_string(n);
      text.resize(std::max(text.size(), start + width), '.');
      text += '\n';
    }
    // Warm up: in a virtual machine, the first page faults can cost more than the workload.
    pipeline(reader, MemoryFile{text}.fd(), MemoryFile{}.fd());
    const MemoryFile input{text};
    const MemoryFile output;
    const double nanos =
        pipeline(reader, input.fd(), output.fd()) / static_cast<double>(line_count);
    require(output.read_text() == text, "the output differs from the input");
    return Measurements{{"ns", nanos}, {"per_second", 1e9 / nanos}};
  });
}

Measurements measure_start_up() {
  const TempQueue queue;
  return sample_rounds([&] {
    const MemoryFile output;
    const double nanos = time_call([&] {
      Child{Command{BENCH_WEIR, "push", queue->name(), "item"}}.join();
      Child{Command{BENCH_WEIR, "pop", queue->name()}, -1, output.fd()}.join();
    });
    require(output.read_text() == "item\n", "weir pop did not print the pushed item");
    return nanos / 2;
  });
}

}  // namespace

void add_command_rows() {
  const Command pop{BENCH_WEIR, "pop", "--follow"};
  const Command work{BENCH_WEIR, "work", "-j", "1", "--", "echo", "{}"};
  add_pipeline_row("pipe/short/weir", time_queue, pop, 25e6);
  add_pipeline_row("pipe/short/cat", time_pipe, {"cat"}, 25e6);
  add_pipeline_row("command/1KiB/weir", time_queue, pop, 5e5, kKiB);
  add_pipeline_row("command/1KiB/cat", time_pipe, {"cat"}, 5e5, kKiB);
  add_pipeline_row("command/work/weir", time_queue, work, 1000);
  add_pipeline_row("command/work/xargs", time_pipe, {"xargs", "-n", "1", "echo"}, 1000);
  add_row("command/start/weir", measure_start_up);
  add_row("command/start/true", [] {
    return sample_rounds([] { return time_call([] { Child{Command{"true"}}.join(); }); });
  });
}

}  // namespace bench
