"""The context that is made ahead of time must not outlive a start that does not use it."""

import subprocess
import sys

import pytest

from streamseg.backends.cuda import warm_up

UNUSED = """
import time
from cuda.bindings import driver
from streamseg.backends.cuda.warm_up import warm_up_context

def active():
    return driver.cuDevicePrimaryCtxGetState(0)[2] == 1

with warm_up_context(0):
    while not active():
        time.sleep(0.01)
print(active())
"""


def test_a_missing_driver_is_left_for_the_probe_to_explain(monkeypatch):
    monkeypatch.setattr(warm_up, "DRIVER", "no-such-library")
    monkeypatch.setattr(warm_up, "find_spec", lambda name: name)
    with pytest.raises(LookupError, match="the probe's"), warm_up.warm_up_context(0):
        raise LookupError("the probe's")


@pytest.mark.gpu
def test_the_context_is_made_during_the_block_and_freed_if_unused():
    assert subprocess.check_output([sys.executable, "-c", UNUSED], text=True, timeout=30) == "False\n"
