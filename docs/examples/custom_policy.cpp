// A policy of your own: items of type "urgent" overtake the others.

#include <unordered_map>

#include <weir/stage.hpp>
#include <weir/weir.hpp>

#include "processes.hpp"

namespace policy = weir::policy;

class UrgentFirst final : public policy::Policy {
 public:
  void subscribe(const policy::Subscriber& consumer) override {
    seats_[consumer.id] = ranking_.add(consumer.id);
  }
  void ask(policy::ConsumerId consumer, std::size_t count) override {
    ranking_.ask(seats_[consumer], count);
  }
  void cancel(policy::ConsumerId consumer) override { ranking_.remove(seats_[consumer]); }

  void dispatch(std::span<const policy::Item> new_items, policy::Outbox& out) override {
    for (const policy::Item& item : new_items)
      (item.type == "urgent" ? urgent_ : normal_).push(item);
    for (policy::Backlog* backlog : {&urgent_, &normal_}) {
      for (; !backlog->empty() && ranking_.demand() > 0; backlog->pop()) {
        out.send(backlog->front(), ranking_.first());
        ranking_.take(1);
      }
    }
  }

 private:
  policy::Backlog urgent_;
  policy::Backlog normal_;
  policy::Ranking ranking_;
  std::unordered_map<policy::ConsumerId, policy::Ranking::Seat> seats_;
};

int main() {
  const auto mail = weir::Queue::create_temporary({.mode = weir::Mode::dispatched});
  weir::stage::source(mail, [](std::size_t /*count*/, weir::stage::Emitter& out) {
    out.emit("newsletter");
    out.emit("fire", {.type = "urgent"});
    out.emit("invoice");
    out.emit("flood", {.type = "urgent"});
    return weir::stage::Supply::done;
  });

  spawn([&] { weir::Dispatcher{mail, UrgentFirst{}}.run(); });
  weir::stage::consume(mail, [](weir::Message& message) { std::cout << message.text() << '\n'; });
  return join_all();
}
