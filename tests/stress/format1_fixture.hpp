#pragma once

#include <format>
#include <stdexcept>
#include <string>

#include "support/child.hpp"
#include "weir/options.hpp"

namespace weir::test {

/// The bytes of a format 1 queue file. tests/queue/format1/write_fixture.cpp defines its content.
inline std::string read_format1_fixture(Mode mode) {
  const ProcessResult gzip =
      run({"gzip", "-dc", std::format("{}/{}.gz", WEIR_FORMAT1, to_string(mode))});
  if (gzip.status != 0) throw std::runtime_error("cannot read a format 1 fixture: " + gzip.err);
  return gzip.out;
}

}  // namespace weir::test
