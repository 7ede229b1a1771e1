#pragma once

#include <memory>

#include "python/item_buffer.hpp"
#include "weir/message.hpp"

namespace weir::python {

/// What the messages of one consumer share.
struct MessageContext {
  std::shared_ptr<AliasMappingPool> alias_pool;
  py::dict cancellation_history{};  ///< See `settle_cancelled` in weir/_cancellation.py.
};

/// A `weir.Message`.
py::object from_message(Message&& message, const MessageContext& context);
/// A `weir.Batch`.
py::object from_batch(Batch&& batch, const MessageContext& context);

/// Settles the messages that weir/_cancellation.py has deferred. Call it before a pop, which could
/// otherwise deliver a later item of the same key, or report `closed`.
void settle_deferred_messages();

}  // namespace weir::python
