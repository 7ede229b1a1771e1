"""Routes other than buffers by which Python could reach freed, reused or uninitialized memory.

Each script runs in a process of its own, so that a crash fails only its test.
"""

import pickle
from typing import Any

import pytest

import weir
from support import TEST_TIMEOUT, run_script
from weir import policy


def get_output(source: str) -> str:
    with run_script(source) as child:
        output = child.communicate(timeout=TEST_TIMEOUT)[0]
        assert child.returncode == 0
        return output.strip()


@pytest.mark.parametrize("expression", [
    "weir.Producer.__new__(weir.Producer).push('a')",
    "weir.Consumer.__new__(weir.Consumer).try_pop()",
    "weir.Dispatcher.__new__(weir.Dispatcher).step()",
    "weir.Queue.__new__(weir.Queue).info()",
    "weir.Stop.__new__(weir.Stop).request()",
    "weir.Batch.__new__(weir.Batch).ack()",
    "memoryview(weir.Loan.__new__(weir.Loan))",
    "weir.policy.Item.__new__(weir.policy.Item).bytes()",
    "weir.policy.Outbox.__new__(weir.policy.Outbox).demand(0)",
])
def test_an_uninitialized_object_is_rejected(expression: str) -> None:
    assert "before its __init__" in get_output(f"""
        try: {expression}
        except TypeError as error: print(error)
    """)


def test_an_objects_class_cannot_be_changed() -> None:
    assert "__class__" in get_output("""
        stop = weir.Stop()
        try: stop.__class__ = weir.Consumer
        except TypeError as error: print(error)
    """)


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_pickling_a_loan_is_rejected(protocol: int) -> None:
    assert "cannot pickle" in get_output(f"""
        import pickle
        try: pickle.dumps(weir.Producer(weir.Queue.create("q")).loan(1), {protocol})
        except TypeError as error: print(error)
    """)


def test_an_argument_conversion_cannot_outlast_its_outbox() -> None:
    weir.Producer(weir.Queue.create("q", mode="dispatched")).push("a")
    assert "after its dispatch() returned" in get_output("""
        import threading
        converting, closed = threading.Event(), threading.Event()
        class SlowIndex:
            def __index__(self):
                converting.set()
                closed.wait()
                return 1
        def reserve(out):
            try: out.reserve_copies(SlowIndex())
            except weir.Error as error: print(error)
        class Policy(weir.policy.Policy):
            def dispatch(self, arrived, out):
                threading.Thread(target=reserve, args=[out]).start()
                converting.wait()
        with weir.Dispatcher(weir.Queue.open("q"), Policy()) as dispatcher:
            dispatcher.step()
        closed.set()
    """)


def test_a_child_forked_in_a_policy_can_neither_read_items_nor_resume_routing() -> None:
    weir.Producer(weir.Queue.create("q", mode="dispatched")).push("a")
    assert get_output("""
        import os
        class Policy(weir.policy.Policy):
            def dispatch(self, arrived, out):
                if child := os.fork():
                    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
                    return
                try: arrived[0].bytes()
                except weir.Error: print("rejected")
        weir.Dispatcher(weir.Queue.open("q"), Policy()).step()
        print("returned")
    """).split() == ["rejected", "1", "returned"]


def test_a_filters_item_cannot_be_read_in_a_later_callback() -> None:
    queue = weir.Queue.create("q", mode="dispatched")
    weir.Producer(queue).push_batch(["a", "b"])
    items: list[policy.Item] = []

    def accept(_: Any, item: policy.Item) -> bool:
        for earlier in items:
            with pytest.raises(weir.Error, match="was used"):
                earlier.bytes()
        items.append(item)
        return True

    with weir.Consumer(queue, max_demand=2):
        assert weir.Dispatcher(queue, policy.Broadcast(accept)).step() == 2
