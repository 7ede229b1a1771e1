#pragma once

// The C++ memory model, with vector clocks. Each word keeps its last kHistoryLength writes, and a
// load may return any of them that happens-before, coherence and the seq_cst total order allow. The
// total order is the execution order, except that loads can lag behind it after a read that did not
// synchronize. No load returns a write that has not been executed.
//
// A compiler may also defer a store that is not seq_cst past loads and relaxed stores. Until the
// next barrier, a load may be hoisted above that store, and a kill may discard it.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "weir/detail/atomic.hpp"

namespace weir::model_checker {

using u32 = std::uint32_t;
using u64 = std::uint64_t;
using FiberId = std::size_t;
using Step = std::int16_t;

inline constexpr FiberId kMaxFibers = 15;
inline constexpr Step kMaxStep = 32000;
inline constexpr Step kUnobserved = kMaxStep + 1;

/// For each fiber, its latest step that happens before. The last element is the latest fence.
struct VectorClock {
  void join(const VectorClock& other) {
    for (std::size_t i = 0; i < steps.size(); ++i) steps[i] = std::max(steps[i], other.steps[i]);
  }

  std::array<Step, kMaxFibers + 1> steps{};
};

/// Whether `view` has reached `event` in any element.
bool is_any_step_reached(const VectorClock& event, const VectorClock& view);

u64 read_raw(const void* address, std::size_t size);
void write_raw(const void* address, std::size_t size, u64 value);

class MemoryModel {
 public:
  /// `arena` is the part of `file` that is also accessed non-atomically.
  void reset(std::span<const std::byte> file, std::span<const std::byte> arena);

  /// Begins an access by `fiber`, to which the following calls apply.
  void begin_step(FiberId fiber);
  [[nodiscard]] Step now() const { return now_; }
  [[nodiscard]] FiberId fiber() const { return fiber_; }
  [[nodiscard]] VectorClock& clock(FiberId fiber) { return views_[fiber].clock; }

  /// Returns how many values older than the latest `load` may return.
  u32 count_stale_values(const Access& load, std::memory_order order);
  /// Whether `access` can miss the latest write, given happens-before and fences.
  bool may_miss_latest(const Access& access, std::memory_order order);
  u64 get_value(const Access& access, u32 age) { return get_word(access).get_write(age).value; }
  /// Words are indexed from 0 in order of first access.
  std::size_t get_word_index(const Access& access) {
    const Word& word = get_word(access);
    return static_cast<std::size_t>(&word - words_.data());
  }
  u64 load(const Access& access, std::memory_order order, u32 age);
  /// `is_rmw` marks the write of a read-modify-write, which continues a release sequence.
  void store(const Access& access, std::memory_order order, u64 value, bool is_rmw);
  void fence();
  void acquire_fence();
  /// Commits the deferred stores of `fiber`.
  void compiler_barrier(FiberId fiber) { views_[fiber].deferred_count = 0; }
  /// The number of stores that a kill of `fiber` could discard.
  [[nodiscard]] u32 count_deferred_stores(FiberId fiber) const {
    return views_[fiber].deferred_count;
  }
  /// Undoes deferred store number `choice`, from 1, unless another fiber has observed it.
  void discard_store(FiberId fiber, u32 choice);
  /// Makes every write so far visible to every fiber, as the passage of time does.
  void flush_stores() { flushed_at_ = now_; }
  [[nodiscard]] Step flushed_at() const { return flushed_at_; }
  /// Commits the deferred stores of `fiber`, and orders its later loads after the current step.
  void serialize(FiberId fiber);

  // These two return false on a data race. The first attributes each changed arena word to the
  // current fiber, and passes its address to `changed`.
  [[nodiscard]] bool record_plain_writes(const std::function<void(const void*)>& changed);
  [[nodiscard]] bool record_plain_read(std::span<const std::byte> bytes);

 private:
  static constexpr u32 kHistoryLength = 4;
  static constexpr std::size_t kTotalOrder = kMaxFibers;

  struct Write {
    u64 value;
    FiberId writer;
    Step step;
    Step ordered_after;    // A seq_cst load of this value is ordered after this step.
    VectorClock released;  // Joined by a reader that acquires.
    VectorClock seen;  // When each fiber first observed it, and when it entered the total order.
  };
  struct Word {
    Word() {}  // NOLINT(modernize-use-equals-default): zeroing the history would dominate a run.
    Write& get_write(u32 age) { return writes[(count - 1 - age) % kHistoryLength]; }

    std::array<Write, kHistoryLength> writes;
    u32 count = 0;
    Step ordered_at = 0;  // The step of its last seq_cst access.
  };
  struct Store {
    const void* address;
    std::size_t size;
    Step step;
  };
  struct FiberView {
    VectorClock clock;
    VectorClock at_fence;  // Released by its relaxed stores.
    VectorClock pending;   // Acquired by its next fence.
    Step ordered_at = 0;   // Its position in the total order.
    bool lagging = false;
    Step previous = 0;              // Its previous step.
    std::array<Store, 3> stores{};  // The first `deferred_count` are deferred.
    u32 deferred_count = 0;
    Step deferred_since = 0;  // No load is hoisted above this step.
  };
  struct PlainWord {
    FiberId writer = 0;
    Step written = 0;
    VectorClock read;
  };

  Word& get_word(const void* address, u64 initial);
  Word& get_word(const Access& access) {
    return get_word(access.address, read_raw(access.address, access.size));
  }
  Write& append(Word& word, u64 value);
  void observe(Word& word, u32 age, std::memory_order order);

  std::span<const std::byte> file_;
  std::span<const std::byte> arena_;
  std::vector<std::uint16_t> index_;  // For every 4 bytes: the index in `words_` plus 1.
  std::vector<Word> words_;
  std::vector<std::byte> arena_copy_;
  std::vector<PlainWord> plain_;
  std::array<FiberView, kMaxFibers> views_;
  VectorClock fenced_;
  FiberId fiber_ = 0;
  Step now_ = 0;
  Step flushed_at_ = 0;
};

}  // namespace weir::model_checker
