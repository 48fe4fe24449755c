import itertools

from streamseg.retry import retry_delays


def test_waits_double_up_to_the_longest_and_are_cut_by_at_most_a_half():
    ceilings = [0.1, 0.2, 0.4, 0.8, 1.6, *[2.0] * 2000]
    assert all(most / 2 <= wait <= most for wait, most in zip(retry_delays(0.1, 2.0), ceilings, strict=False))


def test_two_clients_do_not_wait_in_step():
    one, other = (list(itertools.islice(retry_delays(1, 1), 5)) for _ in range(2))
    assert len({*one, *other}) == 10
