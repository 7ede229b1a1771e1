// Execution of one access to shared memory.

#include "machine.hpp"

namespace weir::model_checker {
namespace {

/// Returns the value that `access` writes if the word holds `found`.
std::optional<u64> get_written_value(const Access& access, u64 found) {
  switch (access.op) {
    case Op::store:
      return access.operand;
    case Op::compare_exchange:
      return found == access.expected ? std::optional{access.operand} : std::nullopt;
    case Op::fetch_add:
      return found + access.operand;
    case Op::fetch_or:
      return found | access.operand;
    case Op::fetch_and:
      return found & access.operand;
    default:
      return std::nullopt;
  }
}

std::memory_order get_effective_order(const AccessSite& site) {
  if (site.mutation == Mutation::relax) return os::kRelaxed;
  return site.mutation == Mutation::release ? os::kRelease : site.order;
}

// The memory orders of the read and the write of a read-modify-write.
std::memory_order get_read_order(std::memory_order order) {
  return order == os::kRelease ? os::kRelaxed : order;
}
std::memory_order get_write_order(std::memory_order order) {
  return order == os::kAcquire ? os::kRelaxed : order;
}

}  // namespace

u32 Machine::choose_age(const Access& access, std::memory_order order, ChoicePoint point) {
  if (!exploring_ || (!point.site->is_read_only() && access.op != Op::compare_exchange)) return 0;
  u32 max_count = memory().count_stale_values(access, order);
  // Only a failing compare-and-swap can read a stale value, because it is then a load.
  for (u32 age = 1; access.op == Op::compare_exchange && age <= max_count; ++age) {
    if (memory().get_value(access, age) == access.expected) max_count = age - 1;
  }
  if (max_count == 0) return 0;
  point.fiber = current();
  point.stale = max_count;
  const auto deviation = query_scheduler(point);
  return deviation ? deviation->argument : 0;
}

AccessSite& Machine::visit_site(const Access& access, Location location) {
  AccessSite& site = get_site(location, access.op, access.order);
  site.visits += exploring_ || purpose_ == Purpose::initialization ? 1U : 0U;
  if (site.field_samples_left == 0) return site;
  --site.field_samples_left;
  std::string field;
  if (access.address != nullptr) {
    field = listener_.describe_address(access.address);
    field.erase(field.find('['), field.find(']') + 1 - field.find('['));
    site.fields |= u64{1} << std::hash<std::string>{}(field) % 64;
  } else if (const AccessSite* previous = fibers_[current()].last_site) {
    field = previous->field;  // A fence or a wake-up takes the field of the preceding access.
    site.fields |= previous->fields;
  }
  if (site.key.empty()) site.assign_key(field);
  return site;
}

u64 Machine::perform_directly(const Access& access, Location location) {
  bool may_write = purpose_ == Purpose::none;
  if (purpose_ == Purpose::initialization) {
    may_write = visit_site(access, location).mutation != Mutation::skip;
  } else if (purpose_ == Purpose::inspection) {
    get_site(location, access.op, access.order).inspected = true;
  }
  if (access.address == nullptr) return 0;
  const u64 found = read_raw(access.address, access.size);
  if (const auto value = get_written_value(access, found); value && may_write) {
    write_raw(access.address, access.size, *value);
  }
  return found;
}

void Machine::fence(Op op) const {
  if (op == Op::compiler_barrier) return memory().compiler_barrier(current());
  if (op == Op::read_barrier) return memory().acquire_fence();
  memory().fence();
  order_.record_fence();
}

u64 Machine::perform_access(const Access& access, Location location) {
  if (!current_ || purpose_ != Purpose::none) return perform_directly(access, location);
  AccessSite& site = visit_site(access, location);
  access.op == Op::compiler_barrier ? begin_step() : run_choice_point(&site, true);
  const AccessSite* previous = std::exchange(fibers_[current()].last_site, &site);
  const bool skipped = site.mutation == Mutation::skip;
  if (access.address == nullptr) {
    if (!skipped) fence(access.op);
    return 0;
  }
  if (access.op == Op::load_unsynchronized && memory().may_miss_latest(access, os::kRelaxed)) {
    fail("data race: an unsynchronized load races with a write");
  }

  const bool repeats_read_once = access.op == Op::read_once && previous == &site;
  if (access.order != os::kSeqCst && access.op != Op::store && !repeats_read_once) {
    site.exemption = listener_.find_exemption(access, previous);
    if (!site.exemption.empty()) site.last_exemption = site.exemption;
  }
  const std::memory_order order = get_effective_order(site);
  const bool order_violation = order_.is_violation(access, site, order);
  if (order_violation) {
    log("ORDER VIOLATION at the next access");
    if (order_violation_ == nullptr) order_violation_ = &site;
  }
  const u32 age = choose_age(
      access, order, {.site = &site, .last_site = previous, .order_violation = order_violation});
  const bool reads = access.op != Op::store;
  const u64 found = reads ? memory().load(access, get_read_order(order), age)
                          : read_raw(access.address, access.size);
  if (reads) order_.record_read(access, site, get_read_order(order), age != 0);
  const std::optional<u64> value = get_written_value(access, found);
  if (is_tracing()) {
    log("  {} {} {} {:x}{}{}", format_location(location), get_name(access.op),
        listener_.describe_address(access.address), found, age != 0 ? " (stale)" : "",
        value ? std::format(" -> {:x}", *value) : "");
  }
  if (value && !skipped) {
    memory().store(access, get_write_order(order), *value, reads);
    order_.record_write(access, site, get_write_order(order));
    fibers_[current()].has_side_effect = true;
    const DirectAccess direct{*this};
    listener_.on_write(access.address, found, *value);
  }
  return found;
}

}  // namespace weir::model_checker
