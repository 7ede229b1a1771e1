#pragma once

#include <format>
#include <fstream>
#include <stdexcept>
#include <string>
#include <string_view>

#include "queue/helpers.hpp"

namespace weir::test {

/// The content of a format 1 file that write_fixture.cpp wrote.
inline std::string read_fixture(std::string_view name) {
  const ProcessResult gzip = run({"gzip", "-dc", std::format(WEIR_FORMAT1 "/{}.gz", name)});
  if (gzip.status != 0) throw std::runtime_error(gzip.err);
  return gzip.out;
}

/// Writes that file as the queue "stored", and returns its content.
inline std::string install_fixture(std::string_view name) {
  std::string bytes = read_fixture(name);
  std::ofstream{get_temp_path("stored"), std::ios::binary} << bytes;
  return bytes;
}

}  // namespace weir::test
