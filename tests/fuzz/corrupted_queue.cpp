// A libFuzzer target that corrupts a populated queue file, then opens, inspects, resizes and uses
// it. Opening a format 1 file migrates it. Corruption may cause a weir::Error, but no crash, hang,
// out-of-bounds access or unbounded allocation.
//
// The input is a `Header`, followed by an array of `Mutation`.

#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <format>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "base/hash.hpp"
#include "format/config.hpp"
#include "fuzz/seed_file.hpp"
#include "support/temp_directory.hpp"
#include "support/wait.hpp"

#include "weir/weir.hpp"

namespace weir::fuzz {
namespace {

using namespace std::chrono_literals;

std::size_t delivery_count = 0;
std::size_t resize_count = 0;

struct Header {
  // The bits of `flags`.
  static constexpr std::uint8_t kResizeFirst = 1;  // Before any peer has run recovery.
  static constexpr std::uint8_t kResizeLater = 2;
  static constexpr std::uint8_t kShrink = 4;
  static constexpr std::uint8_t kAckTimeout = 8;
  static constexpr std::uint8_t kUpdateChecksum = 16;  // Lets a mutated `Config` reach validation.

  [[nodiscard]] bool has(std::uint8_t flag) const { return (flags & flag) != 0; }

  std::uint8_t seed_index;
  std::uint8_t flags;
};

struct Mutation {
  std::uint16_t word;  // Selects a region of `SeedFile::target_indices`, and an index in it.
  std::uint8_t kind;
  std::uint8_t operand;
};

/// Changes one of `words`, or reduces `length` to truncate the file.
void apply_mutation(const Mutation& mutation, const SeedFile& seed,
                    std::vector<std::uint64_t>& words, std::size_t& length) {
  const std::size_t region_count = seed.target_indices.size();
  const std::vector<std::size_t>& region = seed.target_indices[mutation.word % region_count];
  const auto get_target_index = [&](std::size_t number) { return region[number % region.size()]; };
  const std::size_t choice = mutation.word / region_count;
  const std::size_t index = get_target_index(choice);
  std::uint64_t& word = words[index];
  const unsigned shift = mutation.operand % 64;
  const unsigned byte = mutation.kind / 8 % 8 * 8U;
  const unsigned kind = mutation.kind % 8;
  if (kind == 0) word ^= std::uint64_t{1} << shift;
  if (kind == 1) word += std::uint64_t{1} << shift;
  if (kind == 2) word -= std::uint64_t{1} << shift;
  if (kind == 3) word = mutation.operand < 64 ? ~std::uint64_t{0} >> shift : 0;
  if (kind == 4) word = seed.words[get_target_index(choice + mutation.operand + 1U)];
  if (kind == 5) word = (word + mutation.operand + 1) * 0x9e3779b97f4a7c15;
  if (kind == 6) word ^= std::uint64_t{mutation.operand} << byte;
  if (kind == 7) words[(index + mutation.operand) % words.size()] = word;  // Reaches non-targets.
  if (mutation.kind == UINT8_MAX) length = index * sizeof word + mutation.operand % 8;
}

void update_checksum(std::vector<std::uint64_t>& words) {
  format::Config config{};
  std::memcpy(&config, words.data(), sizeof config);
  const std::size_t offset = config.version == 1 ? offsetof(format::Config, requeue_log_slots)
                                                 : offsetof(format::Config, checksum);
  words[offset / sizeof(std::uint64_t)] =
      base::compute_hash64({reinterpret_cast<const char*>(words.data()), offset});
}

/// Corruption may make `action` throw `Error`. Later calls must still be memory-safe.
template <class Action>
void ignore_error(const Action& action) {
  try {
    action();
  } catch (const Error&) {
    return;
  }
}

/// Reads every byte of `message`, so that AddressSanitizer checks its bounds.
void read_message(const Message& message) {
  ++delivery_count;
  static volatile char sink = 0;
  for (const std::string_view text :
       {message.text(), message.id(), message.key(), message.type()}) {
    for (const char byte : text) sink = byte;
  }
  static_cast<void>(sink);
}

void exercise_producer(const Queue& queue) {
  Producer out{queue};
  static const std::string large(kMaxMessage, 'x');
  const std::array<std::string_view, 2> pair{"a", large};
  (void)out.try_push("new", {.id = "fresh", .key = "k"});
  (void)out.try_push("again", {.id = "3"});
  (void)out.push_batch(pair, {.timeout = 0s});
  if (Result<Loan> loan = out.try_loan(300)) {
    std::memset(loan->bytes().data(), 'l', loan->bytes().size());
    (void)loan->commit({.timeout = 20us});
  }
  (void)out.wait_for_room({.timeout = 0s});
  out.finish();
}

void exercise_consumer(const Queue& queue, ConsumerOptions options, bool is_partitioned) {
  const bool is_dispatched = queue.options().mode == Mode::dispatched;
  if (is_dispatched && is_partitioned) options.partition = 0;
  Consumer in{queue, options};
  std::optional<Dispatcher> dispatcher;
  if (options.partition) {
    dispatcher.emplace(queue, policy::Partition{1});
  } else if (is_dispatched) {
    dispatcher.emplace(queue, policy::Demand{});
  }
  for (int round = 0; round < 6; ++round) {
    if (dispatcher) dispatcher->step();
    if (Result<Message> message = in.try_pop()) {
      if (round >= 4) message->extend_timeout(round == 4 ? Timeout{1ns} : Timeout{1h});
      read_message(*message);
      if (round == 0) message->nack();
      if (round == 2) message->nack(0s);
      if (round == 3) message->release();
      if (!message->settled()) message->ack();
    }
    if (Result<Batch> batch = in.try_pop_batch(3)) {
      for (const Message& message : *batch) read_message(message);
      batch->ack();
    }
  }
  (void)in.pop({.timeout = 20us});
  if (dispatcher) (void)dispatcher->wait({.timeout = 20us});
}

void exercise_dead_letters(const Queue& queue) {
  std::vector<std::uint64_t> sequences;
  for (const ItemInfo& item : queue.info({.items = 1}).dead) sequences.push_back(item.sequence);
  queue.requeue_dead_letters(sequences);
}

/// A refused resize must leave the queue's file as it was, and no resize may leave another file.
void resize_queue(const Header& header, const std::string& path) {
  const QueueOptions options =
      header.has(Header::kShrink)
          ? QueueOptions{.memory = 4096, .dedup_window = 2, .max_peers = 3, .max_held = 8}
          : QueueOptions{.capacity = 300, .memory = 1 << 17, .dedup_window = 20, .max_peers = 8};
  const std::string bytes = test::read_file(path);
  try {
    Queue::resize(kQueueName, options);
    ++resize_count;
  } catch (const Error&) {
    if (test::read_file(path) != bytes) throw std::logic_error("a refused resize changed the file");
  }
  if (std::ranges::distance(std::filesystem::directory_iterator{queue_directory()}) != 1) {
    throw std::logic_error("a resize left a stray file");
  }
}

void exercise_queue(const Queue& queue, const SeedFile& seed, const Header& header) {
  const auto consume = [&](ConsumerOptions options) {
    if (header.has(Header::kAckTimeout)) options.ack_timeout = 1h;
    ignore_error([&] { exercise_consumer(queue, options, seed.is_partitioned); });
  };
  ignore_error([&] { (void)queue.info(); });
  ignore_error([&] { exercise_producer(queue); });
  consume({.max_demand = 4, .name = kSubscription});
  if (queue.options().mode == Mode::broadcast) {
    consume({.name = kLatestSubscription, .keep_latest = kKeepLatest});
  }
  if (header.has(Header::kResizeLater)) resize_queue(header, seed.path);
  ignore_error([&] { exercise_dead_letters(queue); });
  ignore_error([&] { queue.requeue_dead_letters(); });
  ignore_error([&] { exercise_producer(queue); });
  ignore_error([&] { (void)queue.info(); });
  ignore_error([&] { queue.close(); });
  consume({});
  ignore_error([&] { queue.drain_dead_letters([](std::span<const ItemInfo>) {}); });
  ignore_error([&] { queue.purge_dead_letters(); });
  ignore_error([&] { queue.remove_subscription(kSubscription); });
}

void run_mutations(const SeedFile& seed, const Header& header,
                   std::span<const std::uint8_t> input) {
  std::vector<std::uint64_t> words = seed.words;
  std::size_t length = seed.length;
  for (; input.size() >= sizeof(Mutation); input = input.subspan(sizeof(Mutation))) {
    Mutation mutation{};
    std::memcpy(&mutation, input.data(), sizeof mutation);
    apply_mutation(mutation, seed, words, length);
  }
  if (header.has(Header::kUpdateChecksum)) update_checksum(words);

  const int file = open(seed.path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (write(file, words.data(), length) != static_cast<ssize_t>(length)) std::abort();
  close(file);
  ignore_error([] { (void)Queue::list(); });
  if (header.has(Header::kResizeFirst)) resize_queue(header, seed.path);
  // `open` validates only the header and the size of a format 2 file, so an `Error` with both
  // intact ends the run. A migration reads the content too.
  format::Config config{};
  std::memcpy(&config, seed.words.data(), sizeof config);
  const bool is_openable =
      length == seed.length && (config.version == format::kFormatVersion
                                    ? std::memcmp(words.data(), &config, sizeof config) == 0
                                    : words == seed.words);
  const auto exercise = [&] { exercise_queue(Queue::open(kQueueName), seed, header); };
  is_openable ? exercise() : ignore_error(exercise);
  ignore_error([] { Queue::remove(kQueueName); });
  unlink(seed.path.c_str());
}

void run_input(std::span<const std::uint8_t> input) {
  static const test::TempDirectory directory;
  static const std::vector<SeedFile> seeds = create_seed_files();
  static std::once_flag seeds_checked;
  std::call_once(seeds_checked, [] {
    for (const SeedFile& seed : seeds) {
      constexpr std::uint8_t kFlags =
          Header::kResizeFirst | Header::kResizeLater | Header::kUpdateChecksum;
      run_mutations(seed, {.seed_index = 0, .flags = kFlags}, {});
      if (std::exchange(delivery_count, 0) == 0) throw std::logic_error("a seed delivered no item");
      if (std::exchange(resize_count, 0) != 2) throw std::logic_error("a seed refused a resize");
    }
  });
  const Header header{.seed_index = input[0], .flags = input[1]};
  run_mutations(seeds[header.seed_index % seeds.size()], header, input.subspan(sizeof header));
}

}  // namespace
}  // namespace weir::fuzz

// Creates and checks the seeds before -timeout applies.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  weir::fuzz::run_input(std::array<std::uint8_t, sizeof(weir::fuzz::Header)>{});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size >= sizeof(weir::fuzz::Header)) weir::fuzz::run_input({data, size});
  return 0;
}
