#include <array>
#include <cstring>
#include <optional>
#include <thread>

#include "queue/helpers.hpp"

namespace weir::test {
namespace {

// A view of a message or loan that is about to be destroyed must not compile.
template <class C>
constexpr bool kReadsThroughTemporary = requires(C in) { in.pop()->text(); } || requires(C in) {
  (*in.pop()).text();
} || requires(C in) { (*in.pop()).bytes(); } || requires(C in) { (*in.pop()).key(); };
template <class R>
constexpr bool kReadsThroughLvalue = requires(R result) { result->text(); };
template <class P>
constexpr bool kFillsThroughTemporary =
    requires(P out) { out.loan(1)->bytes(); } || requires(P out) { (*out.loan(1)).bytes(); };
template <class T>
constexpr bool kPushable = requires(Producer out, T value) { out.push_value(value); };

struct Tick {
  double price;
  std::int64_t volume;
};

static_assert(!kReadsThroughTemporary<Consumer> && kReadsThroughLvalue<Result<Message>>);
static_assert(!kFillsThroughTemporary<Producer>);
static_assert(kPushable<Tick> && !kPushable<const char*> && !kPushable<std::string> &&
              !kPushable<std::string_view>);

template <class... T>
constexpr bool kMoveOnly =
    ((std::is_nothrow_move_constructible_v<T> && !std::is_copy_constructible_v<T>) && ...);
static_assert(kMoveOnly<Producer, Consumer, Message, Batch, Loan>);

void write_text(const Loan& loan, std::string_view text) {
  std::memcpy(loan.bytes().data(), text.data(), text.size());
}

bool is_aligned(std::span<const std::byte> bytes) {
  const std::size_t alignment = bytes.size() >= kLargeItem ? kLargeAlignment : kAlignment;
  return reinterpret_cast<std::uintptr_t>(bytes.data()) % alignment == 0;
}

TEST(Items, EverySizeArrivesIntactAndAligned) {
  const Queue queue = create_queue();
  Producer out{queue};
  Consumer in{queue};
  for (std::size_t size = 0; size <= kMiB; size += size < 600 ? 1 : size / 3) {
    const std::string item = make_payload(size, size);
    const std::string key(size % 7, 'k');
    ASSERT_EQ(out.push(item, {.key = key}), Outcome::ok);
    Message message = pop_message(in);
    ASSERT_TRUE(message.text() == item && message.key() == key) << size;
    ASSERT_TRUE(is_aligned(message.bytes())) << size;
    message.ack();
  }
}

TEST(Items, SizesUpToMaxMessageFitAtEveryOffsetAndLargerThrows) {
  constexpr std::size_t kMaxMessage = 16 * kKiB;
  const Queue queue = create_queue({.memory = 4 * kMaxMessage, .max_message = kMaxMessage});
  Producer out{queue};
  Consumer in{queue};
  const std::string bytes = make_payload(kMaxMessage + 1);
  const std::string_view all = bytes;
  for (std::size_t offset = 0; offset <= kMaxMessage; offset += 16) {
    for (const std::size_t size : {offset, std::size_t{0}, kMaxMessage}) {
      ASSERT_EQ(out.try_push(all.substr(0, size)), Outcome::ok) << offset << " then " << size;
      ASSERT_TRUE(ack_result(in.try_pop()) == all.substr(0, size)) << offset;
    }
    ASSERT_TRUE(
        throws_error([&] { (void)out.push(all); }, message_too_large, {"max_message", "16385"}));
  }
}

TEST(Items, OversizedItemThrowsWithBothSizesAndNeverParks) {
  const Queue queue = create_queue({.capacity = 1, .max_message = 100}, {"a"});
  Producer out{queue};
  EXPECT_ERROR(out.push(make_payload(101)), message_too_large, "101", "100", "max_message");
  EXPECT_ERROR(out.loan(101), message_too_large, "max_message", "101");
  EXPECT_ERROR(out.loan(SIZE_MAX), message_too_large, "max_message", std::to_string(SIZE_MAX));
  EXPECT_EQ(drain(queue), Strings{"a"});
}

TEST(Items, ItemOf256MiBIsDeliveredAcrossProcesses) {
  constexpr std::size_t kSize = 256 * kMiB;
  const Queue queue = create_queue({.memory = kSize + 16 * kMiB, .max_message = kSize});
  const std::string block = make_payload(kMiB);
  Child producer = Child::fork([&] {
    Producer out{queue};
    Loan loan = *out.loan(kSize);
    for (std::size_t offset = 0; offset < kSize; offset += kMiB) {
      std::memcpy(&loan.bytes()[offset], block.data(), kMiB);
    }
    EXPECT_EQ(loan.commit(), Outcome::ok);
  });
  Consumer in{queue};
  const Message message = pop_message(in);
  ASSERT_EQ(message.text().size(), kSize);
  for (std::size_t offset = 0; offset < kSize; offset += kMiB) {
    ASSERT_TRUE(message.text().substr(offset, kMiB) == block) << offset;
  }
  EXPECT_EQ(producer.wait(), 0);
}

TEST(Items, MaximumLabelsFitWithAMaximumItem) {
  const Queue queue = create_queue({.memory = 64 * kKiB, .max_message = 16 * kKiB});
  Producer out{queue};
  const std::string item = make_payload(16 * kKiB);
  const Strings labels{make_payload(255, 1), make_payload(255, 2), make_payload(255, 3),
                       make_payload(256)};
  EXPECT_ERROR(out.push("x", {.id = labels[3]}), invalid_argument, "id", "256", "255");
  EXPECT_ERROR(out.push("x", {.key = labels[3]}), invalid_argument, "key", "256", "255");
  EXPECT_ERROR(out.push("x", {.type = labels[3]}), invalid_argument, "type", "256", "255");
  ASSERT_EQ(out.push(item, {.id = labels[0], .key = labels[1], .type = labels[2]}), Outcome::ok);
  Consumer in{queue};
  const Message message = pop_message(in);
  EXPECT_TRUE(message.text() == item);
  EXPECT_TRUE(message.id() == labels[0] && message.key() == labels[1] &&
              message.type() == labels[2]);
}

TEST(Items, StructsRoundTripWithoutCasts) {
  const Queue queue = create_queue();
  Producer out{queue};
  Consumer in{queue};
  ASSERT_EQ(out.push_value(Tick{1.5, 7}), Outcome::ok);
  Loan loan = *out.loan(sizeof(Tick));
  loan.as<Tick>() = {2.5, 8};
  ASSERT_EQ(loan.commit(), Outcome::ok);
  const Message first = pop_message(in);
  const Message second = pop_message(in);
  EXPECT_EQ(first.as<Tick>().price, 1.5);
  EXPECT_EQ(second.as<Tick>().volume, 8);
  EXPECT_ERROR(first.as<int>(), invalid_argument, "16", "4");
}

TEST(Items, MisusedHandlesThrow) {
  const Queue queue = create_queue({}, {"a"});
  Consumer in{queue};
  Message message = pop_message(in);
  message.ack();
  EXPECT_TRUE(message.settled());
  EXPECT_ERROR(message.text(), invalid_state, "message");
  EXPECT_ERROR(message.nack(), invalid_state, "message");
  EXPECT_ERROR(*in.try_pop(), invalid_state, "empty");
  const Consumer moved = std::move(in);
  EXPECT_ERROR(in.try_pop(), invalid_state, "moved");  // NOLINT(bugprone-use-after-move)
  EXPECT_EQ(queue.info().depth, 0U);
}

TEST(Items, MessageOutlivesItsHandlesAndIsAckedOnAnotherThread) {
  std::optional<Message> message;
  {
    Consumer in{create_queue({}, {"a"})};
    message = pop_message(in);
  }
  const Queue queue = Queue::open("q");
  EXPECT_EQ(drain(queue), Strings{});
  std::thread([&] { EXPECT_EQ(ack_result(std::move(*message)), "a"); }).join();
  EXPECT_EQ(drain(queue), Strings{});
  EXPECT_EQ(queue.info().held, 0U);
}

TEST(Loans, AreDeliveredWithoutACopy) {
  const Queue queue = create_queue();
  Producer out{queue};
  Consumer in{queue};
  Loan loan = *out.loan(65536);
  const std::span<const std::byte> written = loan.bytes();
  EXPECT_TRUE(is_aligned(written));
  EXPECT_EQ(ack_result(in.try_pop()), "<empty>");
  ASSERT_EQ(loan.commit({.id = "i", .key = "k", .type = "t"}), Outcome::ok);
  EXPECT_TRUE(loan.bytes().empty());
  EXPECT_ERROR(loan.commit(), invalid_state, "loan", "commit");
  const Message message = pop_message(in);
  EXPECT_EQ(message.bytes().data(), written.data());
  EXPECT_EQ(message.bytes().size(), 65536U);
  EXPECT_TRUE(message.id() == "i" && message.key() == "k" && message.type() == "t");
}

TEST(Loans, UncommittedLoansAreNeitherDeliveredNorLeaked) {
  const Queue queue = create_queue({.memory = kMiB});
  Producer out{queue};
  for (std::size_t round = 0; round < 2 * limits::kLoans; ++round) {
    ASSERT_EQ(out.try_loan(round % 2 == 0 ? 100 : kMiB / 4).outcome(), Outcome::ok) << round;
  }
  EXPECT_EQ(queue.info().pushed, 0U);
}

TEST(Loans, AreAdmittedInCommitOrderAmongPushes) {
  const Queue queue = create_queue();
  Producer out{queue};
  Loan first = *out.loan(100);
  Loan second = *out.loan(6);
  write_text(first, "first");
  write_text(second, "second");
  EXPECT_ERROR(first.shrink(101), invalid_argument, "100", "101");
  first.shrink(5);
  EXPECT_EQ(second.commit(), Outcome::ok);
  EXPECT_EQ(out.push("pushed"), Outcome::ok);
  EXPECT_EQ(first.commit(), Outcome::ok);
  EXPECT_EQ(drain(queue), (Strings{"second", "pushed", "first"}));
}

TEST(Loans, StayOpenAfterAFailedCommit) {
  const Queue queue = create_queue({.capacity = 1}, {"a"});
  Loan loan = *Producer{queue}.loan(1);
  write_text(loan, "b");
  EXPECT_EQ(loan.try_commit(), Outcome::full);
  EXPECT_EQ(loan.commit({.timeout = 5ms, .key = "first attempt"}), Outcome::timed_out);
  EXPECT_EQ(drain(queue), Strings{"a"});
  EXPECT_EQ(loan.commit(), Outcome::ok);
  EXPECT_EQ(drain(queue), Strings{"b"});
}

TEST(Loans, AreIntactAfterTheArenaWraps) {
  const Queue queue = create_queue({.memory = 256 * kKiB});
  Producer out{queue};
  Consumer in{queue};
  Loan loan = *out.loan(4);
  write_text(loan, "kept");
  const std::string filler = make_payload(1000);
  for (int round = 0; round < 2000; ++round) {
    ASSERT_EQ(out.try_push(filler), Outcome::ok);
    ASSERT_TRUE(ack_result(in.try_pop()) == filler);
  }
  EXPECT_EQ(loan.commit(), Outcome::ok);
  EXPECT_EQ(drain(in), Strings{"kept"});
}

constexpr std::array<std::string_view, 5> kLetters{"a", "b", "c", "d", "e"};

TEST(Batches, PushAdmitsAPrefixAndReportsItsLength) {
  const Queue queue = create_queue({.capacity = 3});
  Producer out{queue};
  const Pushed pushed = out.push_batch(kLetters, {.timeout = 5ms, .key = "k"});
  EXPECT_EQ(pushed.count, 3U);
  EXPECT_EQ(pushed.outcome, Outcome::timed_out);
  EXPECT_EQ(queue.info().items.at(2).key, "k");
  EXPECT_EQ(drain(queue), (Strings{"a", "b", "c"}));
  EXPECT_EQ(out.push_batch(std::span{kLetters}.first(0)).outcome, Outcome::ok);
}

TEST(Batches, PushBeyondCapacityParksUntilAllAreAdmitted) {
  const Queue queue = create_queue({.capacity = 2});
  Child producer = Child::fork([&] { EXPECT_EQ(Producer{queue}.push_batch(kLetters).count, 5U); });
  Consumer in{queue};
  EXPECT_EQ(consume_items(in, 5), (Strings{"a", "b", "c", "d", "e"}));
  EXPECT_EQ(producer.wait(), 0);
}

TEST(Batches, InvalidPushThrowsBeforeAdmittingAnyItem) {
  const Queue queue = create_queue({.max_message = 4});
  Producer out{queue};
  const std::array<std::string_view, 2> items{"fits", "too long"};
  EXPECT_ERROR(out.push_batch(items), message_too_large, "max_message", "8");
  EXPECT_ERROR(out.push_batch(kLetters, {.id = "x"}), invalid_argument, "id");
  EXPECT_EQ(queue.info().pushed, 0U);
}

TEST(Batches, PopRespectsItsLimitAndMessagesSettleIndividually) {
  const Queue queue = create_queue({.backoff = 0s}, make_numbers(5));
  Consumer in{queue};
  Batch batch = *in.pop_batch(3);
  EXPECT_EQ(get_payloads(batch), (Strings{"0", "1", "2"}));
  batch[1].nack();
  batch.ack();
  EXPECT_EQ(ack_result(in.try_pop()), "1");
  Batch rest = *in.try_pop_batch(100);
  EXPECT_EQ(get_payloads(rest), (Strings{"3", "4"}));
  rest.ack();
  EXPECT_EQ(in.try_pop_batch(100).outcome(), Outcome::empty);
  EXPECT_EQ(in.pop_batch(100, {.timeout = 1ms}).outcome(), Outcome::timed_out);
}

TEST(Batches, ShortBatchContainsNoMessageOfThePreviousBatch) {
  const Queue queue = create_queue({}, make_numbers(5));
  Consumer in{queue};
  (*in.pop_batch(4)).ack();
  Batch batch = *in.pop_batch(4);
  EXPECT_EQ(get_payloads(batch), Strings{"4"});
  batch.ack();
  EXPECT_EQ(queue.info().consumers.at(0).delivered, 5U);
  EXPECT_FALSE(in.holding());
}

TEST(Batches, AckSettlesAMessageMovedInFromAnotherConsumer) {
  const Queue queue = create_queue({.backoff = 0s}, make_numbers(4));
  Consumer in{queue};
  Consumer other{queue};
  {
    Batch batch = *in.pop_batch(2);
    batch[0].ack();
    batch[0] = pop_message(other);
    batch.ack();
    EXPECT_FALSE(other.holding());
    batch[1] = pop_message(other);
    EXPECT_TRUE(other.holding());
  }
  EXPECT_EQ(drain(queue), Strings{"3"});
}

TEST(Items, LargeItemsAreIntactAtCopyChunkBoundaries) {
  const Queue queue = create_queue();
  for (const std::size_t size : {256 * kKiB, 256 * kKiB + 1, 768 * kKiB - 1, kMiB}) {
    push_all(queue, {make_payload(size, size)});
    EXPECT_TRUE(drain(queue) == Strings{make_payload(size, size)}) << size;
  }
}

TEST(Batches, LingerEndsWhenTheBatchFills) {
  const Queue queue = create_queue({}, {"a"});
  Child consumer = Child::fork([&] {
    EXPECT_EQ(get_payloads(*Consumer{queue}.pop_batch(3, {.linger = 1h})),
              (Strings{"a", "b", "c"}));
  });
  wait_until_blocked(queue, consumer);
  push_all(queue, {"b", "c"});
  EXPECT_EQ(consumer.wait(), 0);
}

TEST(Batches, LingerEndsAtItsDeadlineOrAtClose) {
  const Queue queue = create_queue({}, {"a"});
  Consumer in{queue};
  const auto start = Clock::now();
  Batch batch = *in.pop_batch(3, {.linger = 30ms});
  EXPECT_GE(Clock::now() - start, 30ms);
  EXPECT_EQ(get_payloads(batch), Strings{"a"});
  batch.ack();
  push_all(queue, {"b"});
  queue.close();
  EXPECT_EQ(get_payloads(*in.pop_batch(3, {.linger = 1h})), Strings{"b"});
}

}  // namespace
}  // namespace weir::test
