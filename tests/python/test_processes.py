import multiprocessing
import os
import pickle

import pytest

import weir
from support import TEST_TIMEOUT, create_queue, get_queued_items, pop_bytes, read_line, run_script

START_METHODS = ["fork", "spawn", "forkserver"]


def produce(queue: weir.Queue) -> None:
    with weir.Producer(queue) as producer:
        for number in range(100):
            producer.push(str(number))


@pytest.mark.parametrize("method", START_METHODS)
@pytest.mark.parametrize("temporary", [False, True])
def test_a_queue_reaches_a_child_by_any_start_method(method: str, temporary: bool) -> None:
    queue = weir.Queue.create_temporary(capacity=1) if temporary else create_queue(capacity=1)
    consumer = weir.Consumer(queue)
    context = multiprocessing.get_context(method)
    child = getattr(context, "Process")(target=produce, args=[queue])
    child.start()
    assert [int(pop_bytes(consumer)) for _ in range(100)] == list(range(100))
    child.join(TEST_TIMEOUT)
    assert child.exitcode == 0


@pytest.mark.parametrize("method", START_METHODS)
def test_a_child_opens_a_temporary_queue_that_its_parent_has_dropped(method: str) -> None:
    context = multiprocessing.get_context(method)
    child = getattr(context, "Process")(target=produce, args=[weir.Queue.create_temporary()])
    child.start()
    child.join(TEST_TIMEOUT)
    assert child.exitcode == 0


def test_a_temporary_queue_has_no_file_and_ends_with_its_last_user() -> None:
    queue = weir.Queue.create_temporary()
    info, pickled = queue.info(), pickle.dumps(queue)
    assert (info.temporary, os.listdir(os.environ["WEIR_DIR"])) == (True, [])
    with run_script(f"""
        import pickle
        print(weir.Producer(queue := pickle.loads({pickled!r})).push("a"))
        signal.pause()
    """) as child:
        assert read_line(child) == "True"
        del queue
        assert pickle.loads(pickled).info().instance_id == info.instance_id
        assert get_queued_items(pickle.loads(pickled)) == [b"a"]
    with pytest.raises(weir.NotFoundError):
        pickle.loads(pickled)


def test_the_last_expected_producer_to_finish_closes_the_queue() -> None:
    queue = create_queue(expected_producers=2)
    for finished_count in 1, 2:
        with run_script("""
            (producer := weir.Producer(weir.Queue.open("q"))).push("a")
            print(producer.finish(), producer.finish())
        """) as child:
            assert read_line(child).split() == [str(finished_count == 2)] * 2
        info = queue.info()
        assert (info.expected_producers, info.finished_producers) == (2, finished_count)
        assert info.closed == (finished_count == 2)
    assert get_queued_items(queue) == [b"a", b"a"]


def test_a_producer_refuses_to_be_pickled() -> None:
    with pytest.raises(TypeError, match="send the Queue"):
        pickle.dumps(weir.Producer(create_queue()))


def test_a_forked_child_can_neither_use_nor_settle_inherited_objects() -> None:
    consumer = weir.Consumer(queue := create_queue("a"))
    message = consumer.pop()
    if (child := os.fork()) == 0:
        status = 1
        try:
            for call in (consumer.try_pop, message.bytes, message.ack):
                with pytest.raises(weir.Error, match="fork"):
                    call()
            consumer.close()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert [entry.held for entry in queue.info().consumers] == [1]
    message.ack()


def test_a_queue_outlives_the_process_that_created_it() -> None:
    with run_script('weir.Producer(weir.Queue.create("q")).push("a")') as child:
        assert child.wait(TEST_TIMEOUT) == 0
    assert get_queued_items(weir.Queue.open("q")) == [b"a"]


def test_a_killed_consumers_message_is_redelivered() -> None:
    queue = create_queue("a")
    with run_script("""
        print((message := weir.Consumer(weir.Queue.open("q")).pop()).text())
        signal.pause()
    """) as child:
        assert read_line(child) == "a"
    with weir.Consumer(queue).pop(timeout=TEST_TIMEOUT) as message:
        assert (message.text(), message.attempt) == ("a", 2)
