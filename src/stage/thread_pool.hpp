#pragma once

#include <blockingconcurrentqueue.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <new>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "weir/options.hpp"

namespace weir::detail {

/// A fixed-size thread pool with one submitting thread. Work is accepted only for an idle thread,
/// because a crash would count as an attempt of a message that was merely queued here.
template <class Work>
class ThreadPool {
 public:
  /// `handler` is called with the thread's index, and must not throw.
  ThreadPool(std::size_t thread_count, std::function<void(std::size_t, Work&)> handler)
      : handler_(std::move(handler)), idle_threads_(static_cast<Count>(thread_count), kSpinCount) {
    try {
      while (threads_.size() < thread_count) {
        threads_.emplace_back([this, index = threads_.size()] { run_thread(index); });
      }
    } catch (...) {
      request_shutdown();
      throw;
    }
  }
  /// Finishes all submitted work, and joins the threads.
  ~ThreadPool() { request_shutdown(); }

  void wait_for_idle_thread() {
    idle_threads_.wait();
    idle_threads_.signal();
  }

  void submit(Work&& work) {
    idle_threads_.wait();
    if (!queue_.enqueue(token_, std::optional<Work>{std::move(work)})) throw std::bad_alloc{};
  }

  /// Returns false if `timeout` expires first.
  bool wait_until_all_idle(Timeout timeout = {}) {
    const auto start_time = std::chrono::steady_clock::now();
    const auto acquire_idle_thread = [&] {
      if (timeout.forever()) return idle_threads_.wait();
      const auto remaining = std::chrono::ceil<std::chrono::microseconds>(
          timeout.duration() - (std::chrono::steady_clock::now() - start_time));
      return idle_threads_.wait(std::max<std::int64_t>(remaining.count(), 0));
    };
    std::size_t idle_count = 0;
    while (idle_count < threads_.size() && acquire_idle_thread()) ++idle_count;
    idle_threads_.signal(static_cast<Count>(idle_count));
    return idle_count == threads_.size();
  }

 private:
  using Count = moodycamel::LightweightSemaphore::ssize_t;
  static constexpr int kSpinCount = 2000;
  struct Traits : moodycamel::ConcurrentQueueDefaultTraits {
    static const int MAX_SEMA_SPINS = kSpinCount;
  };

  void run_thread(std::size_t index) {
    for (std::optional<Work> work;;) {
      queue_.wait_dequeue(work);
      if (!work) return;
      handler_(index, *work);
      work.reset();
      idle_threads_.signal();
    }
  }

  // Enqueues one sentinel per thread. The queue is FIFO per token, so they follow all the work.
  void request_shutdown() noexcept {
    for (std::size_t count = 0; count < threads_.size(); ++count) {
      if (!queue_.enqueue(token_, std::optional<Work>{})) std::terminate();
    }
  }

  std::function<void(std::size_t, Work&)> handler_;
  moodycamel::BlockingConcurrentQueue<std::optional<Work>, Traits> queue_;
  moodycamel::ProducerToken token_{queue_};
  moodycamel::LightweightSemaphore idle_threads_;
  std::vector<std::jthread> threads_;  // Declared last, so that they are joined first.
};

}  // namespace weir::detail
