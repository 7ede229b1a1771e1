// Lower bounds: transports with no protocol, no blocking and no crash safety.
#pragma once

#include <array>
#include <atomic>
#include <bit>

#include "transports/transport.hpp"

namespace bench {

/// One 64-byte item in one cache line, for round trips only. A change of tag publishes the item:
/// the release store in `send` pairs with the acquire load in `receive`.
class BareCacheLine {
  struct alignas(kFalseSharingRange) CacheLine {
    std::atomic<SequenceTag> tag;
    std::array<std::byte, 64 - sizeof(SequenceTag)> payload;
  };

 public:
  explicit BareCacheLine(const WorkloadConfig& config) {
    require(config.size == 64, "BareCacheLine requires size=64");
  }

  class Sender {
   public:
    explicit Sender(BareCacheLine& channel) : line_(*channel.line_) {}
    void send(Bytes item) {
      std::memcpy(line_.payload.data(), item.data() + sizeof(SequenceTag), line_.payload.size());
      line_.tag.store(read_tag(item), std::memory_order_release);
    }

   private:
    CacheLine& line_;
  };

  class Receiver {
   public:
    Receiver(BareCacheLine& channel, std::size_t /*index*/) : line_(*channel.line_) {}
    template <class OnItem>
    bool receive(Buffer buffer, OnItem on_item) {
      const SequenceTag previous = last_tag_;
      while ((last_tag_ = line_.tag.load(std::memory_order_acquire)) == previous) cpu_relax();
      write_tag(buffer, last_tag_);
      std::memcpy(buffer.data() + sizeof(SequenceTag), line_.payload.data(), line_.payload.size());
      on_item(buffer);
      return true;
    }

   private:
    CacheLine& line_;
    SequenceTag last_tag_ = 0;
  };

 private:
  SharedArray<CacheLine> line_;
};

/// An SPSC ring of fixed-size slots. Each side publishes its position with a release store, which
/// pairs with the other side's acquire load, and caches the other's position.
class BareRing {
  struct Positions {
    alignas(kFalseSharingRange) std::atomic<std::size_t> write_position;
    alignas(kFalseSharingRange) std::atomic<std::size_t> read_position;
  };

 public:
  explicit BareRing(const WorkloadConfig& config)
      : size_(config.size),
        slot_count_(std::bit_floor(config.max_items_in_flight())),
        bytes_(slot_count_ * size_) {}

  class Sender {
   public:
    explicit Sender(BareRing& ring) : ring_(ring) {}
    void send(Bytes item) {
      while (write_position_ - read_position_ == ring_.slot_count_) {
        cpu_relax();
        read_position_ = ring_.positions_->read_position.load(std::memory_order_acquire);
      }
      copy_out(item, ring_.slot(write_position_));
      ring_.positions_->write_position.store(++write_position_, std::memory_order_release);
    }

   private:
    BareRing& ring_;
    std::size_t write_position_ = 0;
    std::size_t read_position_ = 0;
  };

  class Receiver {
   public:
    Receiver(BareRing& ring, std::size_t /*index*/) : ring_(ring) {}
    template <class OnItem>
    bool receive(Buffer buffer, OnItem on_item) {
      while (read_position_ == write_position_) {
        cpu_relax();
        write_position_ = ring_.positions_->write_position.load(std::memory_order_acquire);
      }
      on_item(copy_out(ring_.slot(read_position_), buffer));
      ring_.positions_->read_position.store(++read_position_, std::memory_order_release);
      return true;
    }

   private:
    BareRing& ring_;
    std::size_t write_position_ = 0;
    std::size_t read_position_ = 0;
  };

 private:
  [[nodiscard]] Buffer slot(std::size_t position) const {
    return bytes_.span().subspan((position & (slot_count_ - 1)) * size_, size_);
  }

  std::size_t size_;
  std::size_t slot_count_;
  SharedArray<std::byte> bytes_;
  SharedArray<Positions> positions_;
};

}  // namespace bench
