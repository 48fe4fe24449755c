import importlib.util
import subprocess
import sys

import pytest

from tests.support import ROOT, program

SCENARIO = [sys.executable, "-m", "tests.support.ray_cluster"]


def isolated():
    """The scenario's command, in namespaces that it has itself found to hold only loopback."""
    unshare = [program("unshare"), "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    for command in (unshare + SCENARIO, [*unshare, "--map-root-user", *SCENARIO]):
        check = subprocess.run([*command, "--check"], cwd=ROOT, capture_output=True, text=True)
        if check.returncode == 0:
            return command
    return pytest.skip(f"needs a network namespace with only loopback: {check.stderr.strip()}")


def test_the_scenario_refuses_to_run_outside_its_namespaces():
    check = subprocess.run([*SCENARIO, "--check"], cwd=ROOT, capture_output=True, text=True)
    assert check.returncode == 1 and "Not starting Ray" in check.stderr


@pytest.mark.slow
@pytest.mark.timeout(700)
def test_two_cpu_replicas_on_a_real_ray(models):
    if importlib.util.find_spec("ray") is None:
        pytest.skip("needs the extra `ray`")
    result = subprocess.run(isolated(), cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-12000:]
    assert result.stdout.count("passed: ") == 8
