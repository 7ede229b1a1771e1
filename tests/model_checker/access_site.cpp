#include "access_site.hpp"

#include <array>
#include <cstring>
#include <format>
#include <map>
#include <ranges>
#include <utility>

// The linker defines the bounds of the section that `submit` fills.
extern "C" const std::source_location __start_weir_access_sites[], __stop_weir_access_sites[];

namespace weir::model_checker {
namespace {

std::array<AccessSite, 4096> site_table;  // Open addressing, because every access is a lookup.
std::vector<AccessSite*> library_sites;

bool is_in_library(Location location) {
  return !std::string_view{location.file_name()}.contains("tests/model_checker/");
}

}  // namespace

void AccessSite::assign_key(std::string first_field) {
  constexpr std::array kOrders{"relaxed", "consume", "acquire", "release", "acq_rel", "seq_cst"};
  static std::map<std::string, int> site_counts;
  field = std::move(first_field);
  key = std::format("{}{}:{}:{}", is_in_library(location) ? "" : "test:", get_name(op),
                    kOrders[static_cast<std::size_t>(order)], field);
  key += std::format(":{}", ++site_counts[key]);
  hash = std::hash<std::string>{}(key);
}

AccessSite& get_site(Location location, Op op, std::memory_order order) {
  const char* file = location.file_name();
  for (std::size_t index = location.line() * 211 + location.column() * 13;; ++index) {
    AccessSite& site = site_table[index % site_table.size()];
    const Location known = site.location;
    if (known.line() == 0) {
      if (is_in_library(location)) library_sites.push_back(&site);
      return site = {location, op, order};
    }
    if (known.line() == location.line() && known.column() == location.column() && site.op == op &&
        site.order == order &&
        (known.file_name() == file || std::strcmp(known.file_name(), file) == 0)) {
      return site;
    }
  }
}

const std::vector<AccessSite*>& get_library_sites() {
  return library_sites;
}

std::vector<Location> get_compiled_locations() {
  return std::ranges::subrange{+__start_weir_access_sites, +__stop_weir_access_sites} |
         std::views::filter(is_in_library) | std::ranges::to<std::vector>();
}

std::string format_location(Location location) {
  const std::string_view path = location.file_name();
  return std::format("{}:{}:{}", path.substr(path.rfind('/') + 1), location.line(),
                     location.column());
}

std::string_view get_name(Op op) {
  constexpr std::array kNames{"load",  "load_unsynchronized", "read_once",    "store",
                              "cas",   "fetch_add",           "fetch_or",     "fetch_and",
                              "fence", "compiler_barrier",    "read_barrier", "futex_wake"};
  return kNames[std::to_underlying(op)];
}

}  // namespace weir::model_checker
