#pragma once

// The proofs of the protocol's invariants assume that accesses take effect one at a time, in
// program order. This checks that the memory orders justify that. No stale load has to occur: it is
// a violation if C++ allows one.
//
// O1  An access cannot miss a write that precedes it by program order and reads-from, and a load
//     cannot observe a write that it precedes in that way.
// O2  An access cannot miss a read-modify-write or seq_cst store that precedes it in every
//     interleaving that yields the same values.
//
// So a later load may pass a weaker store of the same fiber, as on x86-64. The reads that
// simulation_layout.cpp lists are exempt from O2, and also from O1 if they are relaxed. Every other
// access is checked, whatever its memory order.

#include <vector>

#include "access_site.hpp"
#include "memory_model.hpp"

namespace weir::model_checker {

class OrderChecker {
 public:
  explicit OrderChecker(MemoryModel& memory) : memory_(memory) {}
  void reset();

  /// Call after `MemoryModel::begin_step`. Below, `order` is the site's order after mutation.
  void begin_access();

  /// Whether `access`, which is about to execute, violates O1 or O2.
  [[nodiscard]] bool is_violation(const Access& access, const AccessSite& site,
                                  std::memory_order order);
  /// A `stale` read adds no predecessors.
  void record_read(const Access& access, const AccessSite& site, std::memory_order order,
                   bool stale);
  void record_write(const Access& access, const AccessSite& site, std::memory_order order);
  void record_fence();

 private:
  /// The steps that precede an access.
  struct Predecessors {
    VectorClock causes;   // By program order and reads-from.
    VectorClock assumed;  // By those, and by accessing a value that an O2 write then replaces.
    VectorClock ensured;  // In every seq_cst total order that C++ allows.
  };
  struct Word {
    Predecessors written;  // This and the next four describe the latest write.
    FiberId writer = 0;
    Step step = 0;
    bool strong = false;    // O2 applies.
    bool acquires = false;  // It is a read-modify-write, and not relaxed.
    Predecessors readers;   // This and the rest describe the accesses since that write.
    VectorClock read;
    VectorClock read_relaxed;
    VectorClock ordered;  // Each fiber's first seq_cst access.
  };

  Word& get_word(const Access& access);
  [[nodiscard]] bool may_miss_write(const Access& access, const AccessSite& site,
                                    std::memory_order order);
  [[nodiscard]] bool may_reach_earlier_load(const Access& access, std::memory_order order);

  MemoryModel& memory_;
  std::vector<Word> words_;
  std::array<Predecessors, kMaxFibers> predecessors_;
  VectorClock fenced_;
};

}  // namespace weir::model_checker
