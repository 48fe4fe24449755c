import pytest

from streamseg.engine.pace import Pace


def reported(packets):
    pace = Pace()
    return [ratio for audio_s, now in packets if (ratio := pace.add_packet(audio_s, now))]


@pytest.mark.parametrize("ratio", [3.0, 2.0, 0.5, 1 / 3])
def test_a_wrong_rate_is_reported_once(ratio):
    assert reported((0.02 * ratio, 0.02 * n) for n in range(2000)) == [pytest.approx(ratio, rel=0.02)]


@pytest.mark.parametrize("packet_s", [0.02, 1.0, 6.0])
def test_the_right_rate_is_not_whatever_the_packet_size(packet_s):
    assert reported((packet_s, packet_s * n) for n in range(1000)) == []


def test_nor_is_a_stall_and_the_burst_after_it():
    assert reported((0.02, 8.0 if 150 <= n < 400 else 0.02 * n) for n in range(2000)) == []
