#include "memory_model.hpp"

#include <cstring>
#include <utility>

namespace weir::model_checker {
namespace {

bool are_all_steps_reached(const VectorClock& event, const VectorClock& view) {
  int missing = 0;
  for (std::size_t i = 0; i < view.steps.size(); ++i) missing |= event.steps[i] > view.steps[i];
  return missing == 0;
}

}  // namespace

bool is_any_step_reached(const VectorClock& event, const VectorClock& view) {
  int reached = 0;
  for (std::size_t i = 0; i < view.steps.size(); ++i) reached |= event.steps[i] <= view.steps[i];
  return reached != 0;
}

u64 read_raw(const void* address, std::size_t size) {
  return size == 4 ? *static_cast<const u32*>(address) : *static_cast<const u64*>(address);
}

void write_raw(const void* address, std::size_t size, u64 value) {
  if (size == 4) {
    *static_cast<u32*>(const_cast<void*>(address)) = static_cast<u32>(value);
  } else {
    *static_cast<u64*>(const_cast<void*>(address)) = value;
  }
}

void MemoryModel::reset(std::span<const std::byte> file, std::span<const std::byte> arena) {
  file_ = file;
  arena_ = arena;
  index_.assign(file.size() / 4, 0);
  words_.clear();
  arena_copy_.assign(arena.size(), {});
  plain_.assign(arena.size() / 8, {});
  views_ = {};
  fenced_ = {};
  now_ = flushed_at_ = 0;
}

void MemoryModel::begin_step(FiberId fiber) {
  fiber_ = fiber;
  views_[fiber].previous = std::exchange(views_[fiber].clock.steps[fiber], ++now_);
}

MemoryModel::Word& MemoryModel::get_word(const void* address, u64 initial) {
  const auto offset = static_cast<std::size_t>(static_cast<const std::byte*>(address) - &file_[0]);
  std::uint16_t& word_number = index_.at(offset / 4);
  if (word_number == 0) {
    append(words_.emplace_back(), initial).step = 0;
    word_number = static_cast<std::uint16_t>(words_.size());
  }
  return words_[word_number - 1U];
}

MemoryModel::Write& MemoryModel::append(Word& word, u64 value) {
  ++word.count;
  Write& write = word.get_write(0);
  write.value = value;
  write.writer = fiber_;
  write.step = now_;
  write.ordered_after = word.ordered_at;
  write.released = {};
  write.seen.steps.fill(kUnobserved);
  return write;
}

void MemoryModel::observe(Word& word, u32 age, std::memory_order order) {
  auto& seen = word.get_write(age).seen.steps;
  seen[fiber_] = std::min(seen[fiber_], now_);
  if (order != os::kSeqCst) return;
  const Step at = views_[fiber_].ordered_at;
  seen[kTotalOrder] = std::min(seen[kTotalOrder], at);
  word.ordered_at = std::max(word.ordered_at, at);
  while (age-- != 0)
    word.get_write(age).ordered_after = std::max(word.get_write(age).ordered_after, at);
}

void MemoryModel::serialize(FiberId fiber) {
  compiler_barrier(fiber);
  views_[fiber].lagging = false;
  views_[fiber].ordered_at = now_;
}

u32 MemoryModel::count_stale_values(const Access& load, std::memory_order order) {
  Word& word = get_word(load);
  const FiberView& own = views_[fiber_];
  const bool is_hoisted =
      load.op == Op::load && own.deferred_count != 0 && own.deferred_since < flushed_at_;
  const Step flushed_at = is_hoisted ? own.deferred_since : flushed_at_;
  if (word.get_write(0).step <= flushed_at) return 0;
  VectorClock view = own.clock;
  if (order == os::kSeqCst) {
    view.steps[kTotalOrder] = is_hoisted ? flushed_at : own.lagging ? own.ordered_at : now_;
    view.join(fenced_);
  }
  u32 age = 0;
  while (age + 1 < kHistoryLength && word.get_write(age).step > flushed_at &&
         !is_any_step_reached(word.get_write(age).seen, view)) {
    ++age;
  }
  return age;
}

bool MemoryModel::may_miss_latest(const Access& access, std::memory_order order) {
  const Write& latest = get_word(access).get_write(0);
  return latest.step > flushed_at_ && !is_any_step_reached(latest.seen, views_[fiber_].clock) &&
         (order != os::kSeqCst || !is_any_step_reached(latest.seen, fenced_));
}

u64 MemoryModel::load(const Access& access, std::memory_order order, u32 age) {
  Word& word = get_word(access);
  const Write& write = word.get_write(age);
  FiberView& view = views_[fiber_];
  (order == os::kRelaxed ? view.pending : view.clock).join(write.released);
  // As on ARM, which may perform a load-acquire before an earlier plain load.
  view.lagging |= write.step > std::max(flushed_at_, view.clock.steps[write.writer]);
  if (order != os::kRelaxed) {
    view.ordered_at = view.lagging ? std::max({view.ordered_at, write.ordered_after,
                                               std::ranges::max(write.released.steps)})
                                   : now_;
    view.deferred_since = now_;
  }
  observe(word, age, order);
  return write.value;
}

void MemoryModel::store(const Access& access, std::memory_order order, u64 value, bool is_rmw) {
  Word& word = get_word(access);
  FiberView& view = views_[fiber_];
  if (order != os::kRelaxed) serialize(fiber_);
  if (!is_rmw && order != os::kSeqCst && view.deferred_count != view.stores.size()) {
    if (view.deferred_count == 0) view.deferred_since = view.previous;
    view.stores[view.deferred_count++] = {access.address, access.size, now_};
  }
  VectorClock released = order == os::kRelaxed ? view.at_fence : view.clock;
  if (is_rmw) released.join(word.get_write(0).released);
  write_raw(access.address, access.size, value);
  append(word, read_raw(access.address, access.size)).released = released;
  observe(word, 0, order);
}

void MemoryModel::discard_store(FiberId fiber, u32 choice) {
  const Store& store = views_[fiber].stores[choice - 1];
  Word& word = get_word(store.address, 0);
  Write& write = word.get_write(0);
  const auto observer_count =
      std::ranges::count_if(write.seen.steps, [](Step at) { return at != kUnobserved; });
  if (write.step != store.step || observer_count > 1) return;
  write.value = word.get_write(1).value;
  write_raw(store.address, store.size, write.value);
}

void MemoryModel::acquire_fence() {
  FiberView& view = views_[fiber_];
  view.clock.join(view.pending);
}

void MemoryModel::fence() {
  serialize(fiber_);
  acquire_fence();
  FiberView& view = views_[fiber_];
  view.clock.join(fenced_);
  view.clock.steps[kTotalOrder] = now_;
  fenced_ = view.at_fence = view.clock;
}

bool MemoryModel::record_plain_writes(const std::function<void(const void*)>& changed) {
  if (std::memcmp(arena_.data(), arena_copy_.data(), arena_.size()) == 0) return true;
  const FiberView& view = views_[fiber_];
  for (std::size_t i = 0; i < plain_.size(); ++i) {
    const u64 before = read_raw(&arena_copy_[i * 8], 8);
    const u64 after = read_raw(&arena_[i * 8], 8);
    if (before == after) continue;
    write_raw(&arena_copy_[i * 8], 8, after);
    PlainWord& plain = plain_[i];
    if (plain.written > view.clock.steps[plain.writer]) return false;
    if (!are_all_steps_reached(plain.read, view.clock)) return false;
    plain = {fiber_, now_, {}};
    Word& word = get_word(&arena_[i * 8], before);  // For os::read_once.
    // A racing read_once is undefined in C++. Hardware orders this after the writer's acquires.
    append(word, after).released = view.clock;
    observe(word, 0, os::kRelaxed);
    changed(&arena_[i * 8]);
  }
  return true;
}

bool MemoryModel::record_plain_read(std::span<const std::byte> bytes) {
  const auto begin = static_cast<std::size_t>(bytes.data() - arena_.data());
  for (std::size_t i = begin / 8; i * 8 < begin + bytes.size(); ++i) {
    PlainWord& plain = plain_.at(i);
    if (plain.written > views_[fiber_].clock.steps[plain.writer]) return false;
    plain.read.steps[fiber_] = now_;
  }
  return true;
}

}  // namespace weir::model_checker
