#pragma once

// Declarations common to all protocol files. docs/protocol.md describes the protocol as a whole.

#include "format/segment.hpp"
#include "weir/outcome.hpp"

namespace weir::protocol {

using namespace weir::format;

using os::kAcquire;
using os::kRelaxed;
using os::kRelease;

}  // namespace weir::protocol
