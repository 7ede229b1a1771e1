#pragma once

#include <nlohmann/json.hpp>

#include "common/output.hpp"

namespace weir::cli {

using Json = nlohmann::ordered_json;

/// Prints a document on one line, in ASCII. Invalid UTF-8 becomes U+FFFD.
inline void print_json(const Json& document) {
  write_stdout(document.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n");
}

}  // namespace weir::cli
