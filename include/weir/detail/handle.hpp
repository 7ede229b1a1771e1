#pragma once

#include <cstddef>
#include <memory>
#include <ranges>
#include <type_traits>

#include "weir/detail/toolchain.hpp"

namespace weir::detail {

class Peer;

/// Releases a handle's reference to its peer, which lives until its last message or loan is
/// finished.
struct PeerDeleter {
  void operator()(Peer* peer) const noexcept;
};
using PeerHandle = std::unique_ptr<Peer, PeerDeleter>;

/// A value that means the same in another process. Pointers and views, such as `std::span`, do
/// not.
template <class T>
concept Plain =
    std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> && !std::ranges::borrowed_range<T>;

/// Throws unless `size` bytes at `data` can be viewed as an object of this size and alignment.
void check_view(const void* data, std::size_t size, std::size_t type_size, std::size_t alignment);

}  // namespace weir::detail
