"""How calls are fitted to graphs and messages."""

from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamseg.backends.base import Window, Write
from streamseg.backends.cuda import batching


def test_batch_sizes_are_few_and_waste_little():
    sizes = {windows: batching.batch_size(windows) for windows in range(1, 513)}
    assert all(windows <= size < 1.125 * windows for windows, size in sizes.items())
    assert len(set(sizes.values())) == 56
    assert sizes[1] == 1


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([0, 0, -3, 5]), st.integers(0, 25)), max_size=12))
def test_messages_fit_hold_every_sample_in_order_and_never_write_a_place_twice(steps):
    def places(writes):
        return [(ring, position + i, value) for ring, position, samples in writes for i, value in enumerate(samples)]

    writes, ends = [], [100, 100, 100]
    for index, (ring, jump, length) in enumerate(steps):
        writes.append(Write(ring, ends[ring] + jump, np.arange(length, dtype=np.float32) + 100 * index))
        ends[ring] += jump + length
    with patch.multiple(batching, MOST_WRITES=3, MOST_SAMPLES=10):
        messages = batching.split_writes(writes)
    assert [place for message in messages for place in places(message)] == places(writes)
    for message in messages:
        assert len(message) <= 3
        assert len({place[:2] for place in places(message)}) == len(places(message)) <= 10


@given(st.lists(st.integers(0, 5), max_size=12), st.lists(st.integers(0, 5), min_size=1, max_size=12))
def test_a_write_goes_with_the_part_that_first_needs_its_ring_and_keeps_its_order(written, heard):
    writes = [Write(ring, position, None) for position, ring in enumerate(written)]
    with patch.object(batching, "PART_WINDOWS", 3):
        parts = batching.writes_by_part(writes, [Window(ring, 0, 0) for ring in heard])
    assert len(parts) == -(-len(heard) // 3)
    for index, part in enumerate(parts):
        assert part == [each for each in writes if (heard.index(each.ring) // 3 if each.ring in heard else 0) == index]


def test_a_hop_of_a_full_batch_of_streams_is_one_message():
    writes = [Write(ring, 4050, np.zeros(4050, np.float32)) for ring in range(512)]
    assert len(batching.split_writes(writes)) == 1
