#include "stress/leak_checks.hpp"

#include <format>
#include <fstream>
#include <vector>

#include "format/config.hpp"
#include "stress/round_config.hpp"
#include "support/wait.hpp"

namespace weir::stress {

void check_memory_is_free(const Queue& queue, std::chrono::seconds timeout) {
  const QueueOptions options = queue.options();
  Producer out{queue};
  std::vector<Loan> loans;
  // Labels and padding use the remainder. `used_bytes` detects a smaller leak.
  while (loans.size() < *options.memory / *options.max_message * 7 / 10) {
    loans.push_back(*out.loan(*options.max_message, {.timeout = timeout}));
  }
}

void check_capacity_is_free(const Queue& queue, std::chrono::seconds timeout) {
  const std::size_t capacity = *queue.options().capacity;
  Producer out{queue};
  std::size_t free_count = 0;
  const auto is_free = [&] {
    return (free_count = *out.wait_for_room({.timeout = timeout})) == capacity;
  };
  if (!test::wait_until(is_free, timeout)) {
    throw Violation(std::format("{} slots are free, but capacity is {}", free_count, capacity));
  }
}

void check_peer_slots_are_free(const Queue& queue) {
  std::vector<Producer> producers;
  while (producers.size() < queue.options().max_peers) producers.emplace_back(queue);
}

void check_tables_are_free(const std::string& path) {
  std::ifstream file{path, std::ios::binary};
  file.exceptions(std::ios::failbit);
  format::Config config{};
  file.read(reinterpret_cast<char*>(&config), sizeof config);

  const auto check_table = [&]<class Element>(std::string_view name, std::size_t offset,
                                              std::size_t count, std::type_identity<Element>,
                                              auto is_free) {
    std::vector<Element> table(count);
    file.seekg(static_cast<std::streamoff>(offset));
    file.read(reinterpret_cast<char*>(table.data()),
              static_cast<std::streamsize>(count * sizeof(Element)));
    for (std::size_t index = 0; index < count; ++index) {
      if (!is_free(table[index])) throw Violation(std::format("{} {} has leaked", name, index));
    }
  };
  const auto has_no_owner = [](const auto& element) { return !element.owner.load(); };
  const format::Regions regions{config};
  check_table("pending entry", regions.entries, config.block_count * config.block_entries,
              std::type_identity<format::PendingEntry>{},
              [](const auto& entry) { return entry.state.load().is_free(); });
  check_table("lease", regions.leases, config.lease_count, std::type_identity<format::Lease>{},
              [](const auto& lease) { return lease.view.state.load().is_free(); });
  check_table("block", regions.blocks, config.block_count, std::type_identity<format::Block>{},
              has_no_owner);
  check_table("allocation buffer", regions.buffers, config.buffer_count,
              std::type_identity<format::AllocationBuffer>{}, has_no_owner);
}

}  // namespace weir::stress
