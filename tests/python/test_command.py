import dataclasses
import json
import os
import subprocess
from typing import Any

import weir
from support import TEST_TIMEOUT, create_queue, pop_bytes


def test_items_pass_both_ways_between_python_and_cpp() -> None:
    command = os.environ["WEIR_COMMAND"]
    queue = create_queue(capacity=1)
    with subprocess.Popen([command, "push", "q", "a", "b", "c"]), weir.Consumer(queue) as consumer:
        assert [pop_bytes(consumer) for _ in range(3)] == [b"a", b"b", b"c"]
    with subprocess.Popen([command, "pop", "q", "-n", "3"], stdout=subprocess.PIPE) as reader:
        weir.Producer(queue).push_batch(["x", "y", "z"], timeout=TEST_TIMEOUT)
        assert reader.communicate()[0] == b"x\ny\nz\n"


def convert_durations(fields: dict[str, Any]) -> dict[str, Any]:
    """Replaces each NAME_ms of the JSON by NAME in seconds, as Python has it."""
    return {
        name.removesuffix("_ms"): value / 1000 if name.endswith("_ms") and value else value
        for name, value in fields.items()
    }


def test_info_is_the_same_in_python_and_in_json() -> None:
    with weir.Consumer(queue := create_queue("a", "b"), name="reader") as consumer, consumer.pop():
        from_json = json.loads(
            subprocess.check_output([os.environ["WEIR_COMMAND"], "info", "q", "--json"]),
            object_hook=convert_durations)
        info = dataclasses.asdict(queue.info())
    del from_json["consumers"][0]["held_for"], info["consumers"][0]["held_for"]
    assert from_json == info | {"items": ["b"]}
