#include "fiber_stacks.hpp"

#include <cxxabi.h>

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstring>
#include <memory>

namespace weir::model_checker::fiber_stacks {
namespace {

namespace context = boost::context;

/// The Itanium ABI's per-thread exception state. It is saved for each fiber, because a fiber can be
/// suspended inside a catch block.
struct ExceptionState {
  void* caught = nullptr;
  unsigned uncaught = 0;
};

/// A stack allocator that returns the same stack for every fiber.
struct ReusedAllocator {
  context::stack_context allocate() { return stack; }  // NOLINT(*-make-member-function-const)
  void deallocate(context::stack_context& /*stack*/) {}

  context::stack_context stack = context::protected_fixedsize_stack{256 * 1024}.allocate();
};

struct Stack {
  Stack() {}   // NOLINT(modernize-use-equals-default)
  ~Stack() {}  // NOLINT(modernize-use-equals-default): destroying a fiber would unwind it.

  ReusedAllocator memory;
  ExceptionState exceptions;
  union {
    context::fiber inside;
  };
  union {
    context::fiber external;
  };
};

std::array<Stack, kMaxFibers> all_stacks;
Stack* entered = nullptr;

void swap_exceptions(ExceptionState& saved) {
  std::swap(*reinterpret_cast<ExceptionState*>(abi::__cxa_get_globals()), saved);
}

}  // namespace

void prepare(FiberId fiber, const std::function<void()>& body) {
  Stack& stack = all_stacks[fiber];
  stack.exceptions = {};
  std::construct_at(&stack.inside, std::allocator_arg, ReusedAllocator{stack.memory},
                    [&stack, &body](context::fiber&& caller) {
                      std::construct_at(&stack.external, std::move(caller));
                      body();
                      return std::move(stack.external);
                    });
}

bool enter(FiberId fiber) {
  Stack& stack = *(entered = &all_stacks[fiber]);
  swap_exceptions(stack.exceptions);
  stack.inside = std::move(stack.inside).resume();
  swap_exceptions(stack.exceptions);
  return !stack.inside;
}

void schedule_detach() {
  Stack& stack = *entered;
  stack.external = std::move(stack.external).resume();
}

}  // namespace weir::model_checker::fiber_stacks
