#include "order_checker.hpp"

namespace weir::model_checker {
namespace {

bool is_plain_store(const AccessSite& site) {
  return site.op == Op::store && site.order != os::kSeqCst;
}

bool is_relaxed_exempt(const AccessSite& site) {
  return !site.exemption.empty() && site.order == os::kRelaxed;
}

}  // namespace

void OrderChecker::reset() {
  words_.clear();
  predecessors_ = {};
  fenced_ = {};
}

OrderChecker::Word& OrderChecker::get_word(const Access& access) {
  const std::size_t number = memory_.get_word_index(access);
  if (number >= words_.size()) words_.resize(number + 1);
  return words_[number];
}

bool OrderChecker::may_miss_write(const Access& access, const AccessSite& site,
                                  std::memory_order order) {
  const Word& word = get_word(access);
  const Predecessors& prior = predecessors_[memory_.fiber()];
  const auto includes_write = [&](const VectorClock& clock) {
    return clock.steps[word.writer] >= word.step;
  };
  if (word.step == 0 ||
      !includes_write(word.strong && !is_plain_store(site) && site.exemption.empty()
                          ? prior.assumed
                          : prior.causes)) {
    return false;
  }
  // A release write cannot precede an acquiring RMW that caused it: the RMW would have read it.
  const bool is_read_only =
      site.is_read_only() ||
      (access.op == Op::compare_exchange && memory_.get_value(access, 1) != access.expected);
  if (!is_read_only && word.acquires && order != os::kRelaxed) return false;
  if (order == os::kSeqCst && is_any_step_reached(word.ordered, prior.ensured)) return false;
  return memory_.may_miss_latest(access, order);
}

bool OrderChecker::may_reach_earlier_load(const Access& access, std::memory_order order) {
  const Word& word = get_word(access);
  const VectorClock& read = order == os::kRelaxed ? word.read : word.read_relaxed;
  const VectorClock& causes = predecessors_[memory_.fiber()].causes;
  const VectorClock& happened = memory_.clock(memory_.fiber());
  for (FiberId reader = 0; reader < kMaxFibers; ++reader) {
    const Step at = read.steps[reader];
    if (at > memory_.flushed_at() && at > happened.steps[reader] && at <= causes.steps[reader]) {
      return true;
    }
  }
  return false;
}

void OrderChecker::begin_access() {
  const FiberId self = memory_.fiber();
  Predecessors& prior = predecessors_[self];
  prior.causes.steps[self] = prior.assumed.steps[self] = memory_.now();
  prior.ensured.join(memory_.clock(self));
}

bool OrderChecker::is_violation(const Access& access, const AccessSite& site,
                                std::memory_order order) {
  if (is_relaxed_exempt(site) || site.op == Op::read_once) return false;
  return may_miss_write(access, site, order) ||
         (!site.is_read_only() && may_reach_earlier_load(access, order));
}

void OrderChecker::record_read(const Access& access, const AccessSite& site,
                               std::memory_order order, bool stale) {
  if (is_relaxed_exempt(site) || stale) return;
  const FiberId self = memory_.fiber();
  Word& word = get_word(access);
  Predecessors& prior = predecessors_[self];
  prior.causes.join(word.written.causes);
  prior.assumed.join(word.written.assumed);
  if (order != os::kRelaxed) prior.ensured.join(word.written.ensured);

  if (site.exemption.empty()) word.readers.assumed.join(prior.assumed);
  if (order == os::kSeqCst) {
    word.readers.ensured.join(prior.ensured);
    word.ordered.steps[self] = std::min(word.ordered.steps[self], memory_.now());
  }
  word.read.steps[self] = memory_.now();
  word.read_relaxed.steps[self] = order == os::kRelaxed ? memory_.now() : Step{0};
}

void OrderChecker::record_write(const Access& access, const AccessSite& site,
                                std::memory_order order) {
  Word& word = get_word(access);
  Predecessors& prior = predecessors_[memory_.fiber()];
  const bool strong = !is_plain_store(site) && site.exemption.empty();
  const bool is_rmw = access.op != Op::store;
  if (strong) prior.assumed.join(word.readers.assumed);
  if (strong && word.strong) prior.assumed.join(word.written.assumed);
  if (order == os::kSeqCst) prior.ensured.join(word.readers.ensured);
  if (order == os::kSeqCst && word.strong) prior.ensured.join(word.written.ensured);

  Predecessors written = prior;
  if (order == os::kRelaxed) written.ensured = {};
  if (is_rmw) written.ensured.join(word.written.ensured);
  word = {.written = written,
          .writer = memory_.fiber(),
          .step = memory_.now(),
          .strong = strong,
          .acquires = is_rmw && order != os::kRelaxed,
          .readers = {},
          .read = {},
          .read_relaxed = {},
          .ordered = {}};
  word.ordered.steps.fill(kUnobserved);
  if (order == os::kSeqCst) word.ordered.steps[word.writer] = word.step;
}

void OrderChecker::record_fence() {
  VectorClock& ensured = predecessors_[memory_.fiber()].ensured;
  ensured.join(fenced_);
  fenced_ = ensured;
}

}  // namespace weir::model_checker
