// A camera fills 6 MB frames in the queue's own memory, and a pool of threads in another process
// reads them there. No frame is ever copied. When the pool falls behind, the camera waits; add
// `.overflow = weir::Overflow::drop_oldest` to drop old frames instead.

#include <atomic>
#include <cstring>

#include <weir/stage.hpp>
#include <weir/weir.hpp>

#include "processes.hpp"

constexpr std::size_t kFrameBytes = std::size_t{1920} * 1080 * 3;
constexpr int kFrameCount = 30;

void capture_frames(const weir::Queue& frames) {
  weir::Producer out{frames};
  for (int number = 0; number < kFrameCount; ++number) {
    weir::Result<weir::Loan> frame = out.loan(kFrameBytes);
    if (!frame) break;
    std::memset(frame->bytes().data(), number, kFrameBytes);  // A driver would write here.
    if (frame->commit() != weir::Outcome::ok) break;
  }
  frames.close();
}

bool is_intact(const weir::Message& frame) {
  const std::byte* pixels = frame.bytes().data();
  return frame.bytes().size() == kFrameBytes && pixels[0] == std::byte(frame.sequence()) &&
         std::memcmp(pixels, pixels + 1, kFrameBytes - 1) == 0;
}

int main() {
  const auto frames = weir::Queue::create_temporary({.capacity = 2, .max_message = kFrameBytes});
  spawn([&] { capture_frames(frames); });

  std::atomic<bool> intact = true;
  const auto inspect = [&](const weir::Message& frame) {
    if (!is_intact(frame)) intact = false;
  };
  const weir::stage::Report report = weir::stage::consume(frames, inspect, {.threads = 3});
  std::cout << report.handled << " frames of " << kFrameBytes << " bytes, "
            << (intact ? "all intact" : "some corrupt") << '\n';
  return join_all();
}
