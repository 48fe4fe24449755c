"""A pytest plug-in: which tests skip, that CI lets only GPU tests do so, and one line that says what was skipped."""

import os
from collections import Counter

import pytest


def pytest_addoption(parser):
    parser.addoption("--skip-slow", action="store_true", help="skip the tests that are marked slow")


def _has_gpu():
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except Exception:
        return False


def pytest_collection_modifyitems(config, items):
    def marked(name):
        return [item for item in items if item.get_closest_marker(name)]

    if marked("gpu") and not _has_gpu():
        for item in marked("gpu"):
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU and CuPy"))
    if config.getoption("--skip-slow"):
        for item in marked("slow"):
            item.add_marker(pytest.mark.skip(reason="slow, so left to `make test-all`"))


def _in_ci_only_gpu_tests_may_skip(report, gpu):
    if report.skipped and os.environ.get("CI") and not gpu:
        report.outcome, report.longrepr = "failed", f"Only GPU tests may skip in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    asked_for = item.config.getoption("--skip-slow") and item.get_closest_marker("slow")
    return report if asked_for else _in_ci_only_gpu_tests_may_skip(report, item.get_closest_marker("gpu"))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _in_ci_only_gpu_tests_may_skip((yield), gpu=False)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter):
    yield
    reports = terminalreporter.stats.get("skipped", [])
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in reports)
    if reasons:
        counts = "; ".join(f"{reason} ({count})" for reason, count in reasons.most_common())
        terminalreporter.write_line(f"Skipped {reasons.total()}: {counts}.", yellow=True)
