// One thread serves two queues from an epoll loop, which could watch sockets and timers too.

#include <sys/epoll.h>

#include <weir/weir.hpp>

#include "processes.hpp"

struct Feed {
  weir::Consumer in;
  int item_count = 0;
};

int check_call(int result) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), "epoll");
  return result;
}

void produce(const weir::Queue& queue) {
  weir::Producer out{queue};
  for (int item = 0; item < 1000; ++item) {
    if (out.push_value(item) != weir::Outcome::ok) break;
  }
  queue.close();
}

// The descriptor stays readable until `try_pop` reports `empty`, so stopping after 64 items is
// safe, and keeps a busy queue from starving the other. Returns false once the queue is closed.
bool consume_available(Feed& feed) {
  for (int count = 0; count < 64; ++count) {
    weir::Result<weir::Message> message = feed.in.try_pop();
    if (!message) return message.outcome() != weir::Outcome::closed;
    ++feed.item_count;
    message->ack();
  }
  return true;
}

int main() {
  const auto order_queue = weir::Queue::create_temporary({.capacity = 16});
  const auto quote_queue = weir::Queue::create_temporary({.capacity = 16});
  spawn([&] { produce(order_queue); });
  spawn([&] { produce(quote_queue); });

  Feed orders{weir::Consumer{order_queue}};
  Feed quotes{weir::Consumer{quote_queue}};
  const int epoll = check_call(epoll_create1(EPOLL_CLOEXEC));
  for (Feed* feed : {&orders, &quotes}) {
    epoll_event event{.events = EPOLLIN, .data = {.ptr = feed}};
    check_call(epoll_ctl(epoll, EPOLL_CTL_ADD, feed->in.fd(), &event));
  }

  for (int open_count = 2; open_count > 0;) {
    epoll_event event{};
    const int ready_count = epoll_wait(epoll, &event, 1, -1);
    if (ready_count < 0 && errno == EINTR) continue;
    check_call(ready_count);
    Feed& feed = *static_cast<Feed*>(event.data.ptr);
    if (!consume_available(feed)) {
      check_call(epoll_ctl(epoll, EPOLL_CTL_DEL, feed.in.fd(), nullptr));
      --open_count;
    }
  }
  std::cout << orders.item_count << " orders, " << quotes.item_count << " quotes\n";
  return join_all();
}
