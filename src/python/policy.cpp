#include "python/policy.hpp"

#include <vector>

#include "python/module.hpp"

namespace weir::python {
namespace {

using SharedContext = std::shared_ptr<CallbackContext>;

/// An item that Python may keep indefinitely. The labels are copies; payload access is checked.
struct PythonItem {
  PythonItem(const policy::Item& source, SharedContext owner)
      : item(source),
        key(from_text(source.key)),
        type(from_text(source.type)),
        context(std::move(owner)) {}

  /// No Python code may run between this check and the use of its result.
  [[nodiscard]] const policy::Item& get_checked() const {
    const std::uint64_t call = context->get_current_call();
    if (call != 0 && call <= last_call) return item;
    throw Error{
        ErrorCode::invalid_state,
        std::format("item {} was used outside its policy's calls, or after the call that routed it",
                    item.sequence)};
  }

  policy::Item item;
  py::object key;
  py::object type;
  SharedContext context;
  std::uint64_t last_call = UINT64_MAX;
};

struct PythonOutbox {
  /// No Python code, such as an argument's `__index__`, may run between this check and the use of
  /// its result: the dispatcher could finish the call and be closed meanwhile.
  [[nodiscard]] policy::Outbox& get_checked() const {
    if (context->get_current_call() == call) return *outbox;
    throw Error{ErrorCode::invalid_state, "an outbox was used after its dispatch() returned"};
  }

  void route(PythonItem& item, auto action) const {
    if (item.context != context) {
      throw Error{ErrorCode::invalid_argument, "item belongs to another dispatcher"};
    }
    action(get_checked(), item.get_checked());
    item.last_call = call;
  }

  policy::Outbox* outbox;
  SharedContext context;
  std::uint64_t call;
};

py::object from_subscriber(const policy::Subscriber& consumer) {
  return make_record(get_type("Subscriber"), consumer.id, consumer.pid, consumer.name,
                     consumer.type, consumer.partition, consumer.served_since);
}

policy::KeyOrder to_key_order(py::handle order) {
  if (!py::isinstance(order, get_type("KeyOrder")))
    throw_type_error(order, "the result of key_order()", "a weir.policy.KeyOrder");
  return {to_unsigned<std::uint32_t>(order.attr("partition_count"), "partition_count"),
          to_unsigned<std::uint16_t>(order.attr("function_id"), "function_id")};
}

class UserPolicy final : public policy::Policy {
 public:
  UserPolicy(py::object target, SharedContext context)
      : target_(std::move(target)),
        context_(std::move(context)),
        key_order_(to_key_order(target_.attr("key_order")())) {}

  void subscribe(const policy::Subscriber& consumer) override {
    context_->call([&] {
      try {
        target_.attr("subscribe")(from_subscriber(consumer));
      } catch (const py::error_already_set& error) {
        if (!error.matches(get_type("Refusal"))) throw;
        throw policy::Refusal{to_text(py::str(error.value()), "a refusal")};
      }
    });
  }
  void ask(policy::ConsumerId consumer, std::size_t count) override {
    context_->call([&] { target_.attr("ask")(consumer, count); });
  }
  void cancel(policy::ConsumerId consumer) override {
    context_->call([&] { target_.attr("cancel")(consumer); });
  }
  void dispatch(std::span<const policy::Item> arrived, policy::Outbox& out) override {
    context_->call([&] {
      const auto wrap = [&](const policy::Item& item) { return PythonItem{item, context_}; };
      target_.attr("dispatch")(make_list(arrived, wrap),
                               PythonOutbox{&out, context_, context_->get_current_call()});
    });
  }
  [[nodiscard]] policy::KeyOrder key_order() const override { return key_order_; }

 private:
  py::object target_;
  SharedContext context_;
  policy::KeyOrder key_order_;
};

std::shared_ptr<policy::Policy> to_broadcast(const py::object& filter,
                                             const SharedContext& context) {
  if (filter.is_none()) return std::make_shared<policy::Broadcast>();
  return std::make_shared<policy::Broadcast>(
      [filter, context](const policy::Subscriber& consumer, const policy::Item& item) {
        bool accepted = false;
        context->call([&] {
          PythonItem argument{item, context};
          argument.last_call = context->get_current_call();
          accepted = py::bool_{filter(from_subscriber(consumer), std::move(argument))};
        });
        return accepted;
      });
}

std::shared_ptr<policy::Policy> to_partition(std::size_t partitions, const py::object& function,
                                             const SharedContext& context) {
  if (function.is_none()) return std::make_shared<policy::Partition>(partitions);
  return std::make_shared<policy::Partition>(partitions, [function, context](std::string_view key) {
    std::size_t partition = 0;
    context->call([&] { partition = to_count(function(from_text(key)), "a partition"); });
    return partition;
  });
}

std::shared_ptr<policy::Policy> to_scoped(const py::object& observer,
                                          const SharedContext& context) {
  if (observer.is_none()) return std::make_shared<policy::Scoped>();
  return std::make_shared<policy::Scoped>(
      [observer, context](std::string_view type, const policy::Scoped::Load& load) {
        context->call([&] {
          observer(from_text(type),
                   make_record(get_type("Load"), load.consumers, load.demand, load.waiting));
        });
      });
}

policy::ConsumerId to_consumer_id(py::handle consumer) {
  return static_cast<policy::ConsumerId>(
      std::min<std::size_t>(to_count(consumer, "consumer"), policy::kNoConsumer));
}

}  // namespace

void CallbackContext::call(const std::function<void()>& body) {
  const WithGil gil;
  const ScopeExit end_call{[this] { calling_thread = nullptr; }};
  ++call_count_;
  calling_thread = __builtin_thread_pointer();
  try {
    body();
  } catch (const py::error_already_set& error) {
    if (get_current_call() == 0) {
      set_python_error();
      exit_forked_child();
    }
    cause = error.value();
    if (error.trace()) PyException_SetTraceback(cause.ptr(), error.trace().ptr());
    throw Error{ErrorCode::policy_failed, to_text(py::repr(cause), "an exception")};
  }
  if (get_current_call() == 0) exit_forked_child();
}

std::shared_ptr<policy::Policy> to_policy(py::handle description, const SharedContext& context) {
  const auto is_instance = [&, policies = py::module_::import("weir.policy")](const char* name) {
    return py::isinstance(description, policies.attr(name));
  };
  if (is_instance("Demand")) return std::make_shared<policy::Demand>();
  if (is_instance("Broadcast")) return to_broadcast(description.attr("filter"), context);
  if (is_instance("Scoped")) return to_scoped(description.attr("observer"), context);
  if (is_instance("Partition")) {
    return to_partition(to_count(description.attr("partitions"), "partitions"),
                        description.attr("function"), context);
  }
  if (!is_instance("Policy"))
    throw_type_error(description, "policy", "an instance of a class in weir.policy");
  return std::make_shared<UserPolicy>(py::reinterpret_borrow<py::object>(description), context);
}

void bind_policies(py::module_& module) {
  module.def("partition_of", [](py::handle key, py::handle partitions) {
    return policy::Partition::compute_index(to_text(key, "key"),
                                            to_count(partitions, "partitions"));
  });

  py::class_<PythonItem>(module, "Item", py::is_final(), py::module_local(),
                         "An item for a policy to route.")
      .def_readonly("key", &PythonItem::key)
      .def_readonly("type", &PythonItem::type)
      .def_property_readonly("sequence", [](const PythonItem& self) { return self.item.sequence; })
      .def_property_readonly("attempts", [](const PythonItem& self) { return self.item.attempts; })
      .def_property_readonly("returned", [](const PythonItem& self) { return self.item.returned; })
      .def_property_readonly("copy", [](const PythonItem& self) { return self.item.copy; })
      .def(
          "bytes", [](const PythonItem& self) { return from_bytes(self.get_checked().text()); },
          "A copy of the payload. Only within the policy's calls, until the item is routed.");

  py::class_<PythonOutbox>(
      module, "Outbox", py::is_final(), py::module_local(),
      "Records the decisions of one dispatch(). They take effect together when "
      "it returns, or not at all if it raises.")
      .def(
          "demand",
          [](const PythonOutbox& self, py::handle consumer) {
            const policy::ConsumerId id = to_consumer_id(consumer);
            return self.get_checked().demand(id);
          },
          py::arg("consumer"), "The consumer's outstanding demand.")
      .def(
          "send",
          [](const PythonOutbox& self, PythonItem& item, py::handle consumer, bool sticky) {
            const policy::ConsumerId id = to_consumer_id(consumer);
            self.route(item, [&](policy::Outbox& out, const policy::Item& routed) {
              out.send(routed, id, sticky ? policy::Retry::same_consumer : policy::Retry::reroute);
            });
          },
          py::arg("item"), py::arg("consumer"), py::kw_only(), py::arg("sticky") = false,
          "Use one of the consumer's demand. If nacked, a sticky item is redelivered to it.")
      .def(
          "reserve_copies",
          [](const PythonOutbox& self, py::handle copies) {
            const std::size_t count = to_count(copies, "copies");
            return self.get_checked().reserve_copies(count);
          },
          py::arg("copies"),
          "Reserve entries to send an item to `copies` additional consumers. If False, keep it.")
      .def(
          "discard",
          [](const PythonOutbox& self, PythonItem& item) {
            self.route(
                item, [](policy::Outbox& out, const policy::Item& routed) { out.discard(routed); });
          },
          py::arg("item"), "Remove the item from the queue without delivering it.");
}

}  // namespace weir::python
