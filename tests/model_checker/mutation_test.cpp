#include "mutation_test.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <print>
#include <ranges>
#include <sstream>

#include "mutant_search.hpp"

namespace weir::model_checker {
namespace {

constexpr const char* kRecordPath = WEIR_SOURCE_DIR "/tests/model_checker/mutants.txt";

struct Mutant {
  AccessSite* site;
  Mutation mutation;
};

/// The mutants of the sites that have executed, by key.
std::map<std::string, Mutant> list_mutants() {
  std::map<std::string, Mutant> mutants;
  for (AccessSite* site : get_library_sites()) {
    if (site->key.empty()) continue;
    if (!site->is_read_only()) mutants["skip:" + site->key] = {site, Mutation::skip};
    if (site->op == Op::fence) continue;
    if (site->order != os::kRelaxed) mutants["relax:" + site->key] = {site, Mutation::relax};
    if (site->op == Op::store && site->order == os::kSeqCst) {
      mutants["release:" + site->key] = {site, Mutation::release};
    }
  }
  return mutants;
}

/// How a mutant was detected: `guarantee REPLAY MESSAGE`, `order REPLAY` or `crash`.
struct Detection {
  explicit Detection(std::string line) : text(std::move(line)) {
    std::string replay;
    if (std::istringstream{text} >> kind >> replay) run = parse_run(replay);
  }

  std::string text;
  std::string kind;
  std::optional<Run> run;
};
using Record = std::map<std::string, Detection>;  // By mutant key.
using Coverage = std::map<const AccessSite*, SiteCoverage>;

Record read_record() {
  Record record;
  std::ifstream file{kRecordPath};
  for (std::string key, text; std::getline(file >> key >> std::ws, text);) {
    if (key != "#") record.emplace(key, text);
  }
  return record;
}

void write_record(const Record& record) {
  std::ofstream file{kRecordPath};
  std::println(file, "# Written by `weir_explore record`. See docs/model-checker.md.");
  for (const auto& [key, detection] : record) std::println(file, "{} {}", key, detection.text);
  if (!file.flush()) throw std::runtime_error{std::format("cannot write {}", kRecordPath)};
}

/// Searches with different filters can run at once, so this merges under a lock.
void update_record(const std::string& key, const Detection& detection) {
  const int descriptor = ::open(kRecordPath, O_RDONLY | O_CREAT | O_CLOEXEC, 0644);
  if (descriptor == -1 || ::flock(descriptor, LOCK_EX) != 0)
    throw std::runtime_error{std::format("cannot lock {}", kRecordPath)};
  Record record = read_record();
  record.insert_or_assign(key, detection);
  write_record(record);
  ::close(descriptor);
}

void require_no_failure(const Search& unmutated) {
  unmutated.print_failures();
  if (unmutated.has_failed()) throw std::runtime_error{"the protocol fails with no mutation"};
}

/// Runs the unmutated protocol in a fixed order, which assigns the sites' keys. Stops after the
/// default schedules if they reach the mutant `stop_key`.
Coverage measure_coverage(const Record& record, const std::string& stop_key = {}) {
  static std::vector<Run> default_runs = list_default_runs();
  Coverage coverage;
  const auto add_visits = [&coverage](const CandidateRun& candidate, const Run* recorded) {
    for (AccessSite* site : get_library_sites()) {
      if (std::exchange(site->visits, 0) == 0) continue;
      coverage[site].candidates[candidate.test_case.scenario->name].push_back(candidate);
      if (recorded != nullptr) coverage[site].recorded.push_back(recorded);
    }
  };
  Search search;
  const auto follow = [&](const Run& run) {
    search.follow(run);
    add_visits({run.test_case, 0}, &run);
  };
  std::ranges::for_each(default_runs, follow);
  if (list_mutants().contains(stop_key)) return coverage;
  RandomGenerator random{0};
  for (const Scenario* scenario : find_scenarios("")) {
    for (u32 left = scenario->is_fixed() ? 200 : 3000; left != 0; --left) {
      const CandidateRun candidate{{scenario, random.next_below(scenario->variants)},
                                   random.next()};
      search.sample(candidate.test_case, candidate.seed);
      add_visits(candidate, nullptr);
    }
  }
  for (const Detection& detection : record | std::views::values) {
    if (detection.run) follow(*detection.run);
  }
  require_no_failure(search);
  return coverage;
}

/// Prints each compiled access that no run reached, and each ordering exemption that applies to
/// more than one site. Returns whether there are none.
bool check_coverage(const Coverage& coverage) {
  std::set<std::string> unreached;
  for (const Location location : get_compiled_locations())
    unreached.insert(format_location(location));
  std::println("{} accesses are compiled", unreached.size());
  std::set<std::string_view> exemptions;
  bool passed = true;
  for (const AccessSite* site : get_library_sites()) {
    const std::string location = format_location(site->location);
    const bool inspect_only = site->inspected && site->key.empty() &&
                              (site->is_read_only() || site->op == Op::read_barrier);
    if (inspect_only) std::println("{:<10}{}", "inspect", location);
    if (inspect_only || coverage.contains(site)) unreached.erase(location);
    if (site->last_exemption.empty() || exemptions.insert(site->last_exemption).second) continue;
    std::println("AMBIGUOUS {} is the second site that is exempt as: {}", location,
                 site->last_exemption);
    passed = false;
  }
  for (const std::string& location : unreached) std::println("UNREACHED {}", location);
  return passed && unreached.empty();
}

/// Searches in a child process, because a mutant may crash.
std::optional<Detection> detect(const std::string& key, const Mutant& mutant,
                                const SiteCoverage& coverage, const Record& record,
                                MutationMode mode, u64 max_schedules) {
  std::vector<const Run*> similar;
  const std::string_view prefix{key.data(), key.rfind(':') + 1};
  for (const auto& [other, detection] : record) {
    if (!other.starts_with(prefix) || !detection.run) continue;
    similar.insert(other == key ? similar.begin() : similar.end(), &*detection.run);
  }
  u64 min_schedules = mode == MutationMode::deepen ? max_schedules : 0;
  if (mode == MutationMode::record) {
    // Try to keep a guarantee violation, even if the sites on this field have been renumbered.
    const auto own = record.find(key);
    min_schedules = similar.size() + (own == record.end()           ? coverage.recorded.size()
                                      : own->second.kind == "order" ? 0
                                                                    : 2000);
  }

  std::array<int, 2> pipe{};
  std::fflush(stdout);
  const pid_t child = ::pipe(pipe.data()) == 0 ? ::fork() : -1;
  if (child == -1) throw std::runtime_error{"cannot fork the search for " + key};
  if (child == 0) {
    ::dup2(pipe[1], STDOUT_FILENO);
    mutant.site->mutation = mutant.mutation;
    if (MutantSearch search{*mutant.site, coverage, min_schedules};
        search.run(similar, max_schedules)) {
      const auto [replay, message] = search.search().get_counterexample();
      search.search().has_guarantee_violation() ? std::print("guarantee {} {}", replay, message)
                                                : std::print("order {}", replay);
    }
    ::_exit(std::fflush(stdout));
  }
  ::close(pipe[1]);
  std::string text;
  for (char byte = 0; ::read(pipe[0], &byte, 1) == 1;) text += byte;
  ::close(pipe[0]);
  int status = 0;
  ::waitpid(child, &status, 0);
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV) return Detection{"crash"};
  if (status != 0)
    throw std::runtime_error{
        std::format("the search for {} ended with wait status {}", key, status)};
  if (text.empty()) return std::nullopt;
  Detection detection{text};
  Search unmutated;
  unmutated.follow(*detection.run);
  require_no_failure(unmutated);
  return detection;
}

}  // namespace

bool run_mutation_test(MutationMode mode, std::string_view filter, u64 max_schedules) {
  const Record record = read_record();
  const Coverage coverage = measure_coverage(record);
  bool passed = check_coverage(coverage);
  const std::map<std::string, Mutant> mutants = list_mutants();
  Record updated = record;
  std::map<std::string, u32> counts;
  for (const auto& [key, mutant] : mutants) {
    const std::string name = std::format("{} {}", key, format_location(mutant.site->location));
    if (!name.contains(filter) || !coverage.contains(mutant.site)) continue;
    const auto detection =
        detect(key, mutant, coverage.at(mutant.site), record, mode, max_schedules);
    const std::string kind = detection ? detection->kind : "SURVIVED";
    ++counts[(mutant.mutation == Mutation::skip ? "skipped, " : "weakened, ") + kind];
    std::println("{:<10}{}", kind, name);
    passed &= detection.has_value();
    if (!detection || mode == MutationMode::check) continue;
    updated.insert_or_assign(key, *detection);
    update_record(key, *detection);  // So that an interrupted search keeps its results.
  }
  if (counts.empty()) throw std::invalid_argument{std::format("no mutant matches '{}'", filter)};
  for (const auto& [outcome, count] : counts) std::println("{}: {}", outcome, count);
  if (passed && filter.empty() && mode != MutationMode::check) {
    std::erase_if(updated, [&](const auto& entry) { return !mutants.contains(entry.first); });
    write_record(updated);
  }
  return passed;
}

void apply_mutant(const std::string& key) {
  measure_coverage(read_record(), key);
  const std::map<std::string, Mutant> mutants = list_mutants();
  if (!mutants.contains(key))
    throw std::invalid_argument{std::format("no mutant has the key '{}'", key)};
  mutants.at(key).site->mutation = mutants.at(key).mutation;
}

}  // namespace weir::model_checker
