#pragma once

#include "common/json.hpp"
#include "weir/info.hpp"

namespace weir::cli {

/// A queue's options and counts.
[[nodiscard]] Json to_summary_json(const QueueInfo& info);
/// The options and counts, with previews of the items and every peer.
[[nodiscard]] Json to_json(const QueueInfo& info);
/// An item with its id, key and type. A payload that is not UTF-8 also gets a "hex" field.
[[nodiscard]] Json to_json(const ItemInfo& item);

}  // namespace weir::cli
