"""How a batch is shared among the runs that are due, so that a costly run is the one that waits or skips."""

from collections.abc import Collection, Iterable

from streamseg.engine.run import Run

LATE_S = 0.4
"""A run is late when its oldest hop has waited this long."""
MODEST = 1.25
"""A run is modest while it takes at most this many times the windows of an ordinary stream."""


def share_out(due: Iterable[Run], running: Collection[Run], size: int, ordinary: float, now: float) -> dict[Run, int]:
    """Return how many windows each run may put in a batch of about `size`.

    Those at the pace of real time go first, and the rest take turns. `due` is in order of waiting and `running` in
    order of age. An ordinary stream takes `ordinary` windows a second.
    """
    ready = [run for run in due if not run.held_back]
    if any(run.inbox.shape for run in ready):
        ready = _without_heavy(ready, size, now)
    ahead = [run for run in ready if run.ahead]
    paced = [run for run in ready if not run.ahead] if ahead else ready
    if len(paced) > size and any(run.live for run in running):
        # A crowd that can wait must not make the batch long.
        paced = [run for run in paced if run.live] + [run for run in paced if not run.live][:size]
    shares = {run: max(1, size // len(paced)) for run in paced}
    if behind := {run for run in paced if run.inbox.hops > shares[run] and run.usage(now) <= MODEST * ordinary}:
        _catch_up(shares, sorted((run for run in running if run in behind), key=lambda run: not run.live))
    # Beside other streams the batch stays short, because a paced stream that comes due has to wait for it.
    spare = size if len(running) == 1 else max(1, size // 2)
    return shares | {run: max(1, spare // len(ahead)) for run in ahead[:spare]}


def _without_heavy(ready: list[Run], size: int, now: float) -> list[Run]:
    """A hop of many channels cannot be divided, and everyone in its batch waits for all of it.

    So a run with split channels sits out while one that has used less is late, and a batch takes only one hop that
    is larger than itself.
    """
    late = [run for run in ready if (since := run.inbox.waiting_since) is not None and now - since > LATE_S]
    least_paced, least = _least_usage((run for run in late if not run.ahead), now), _least_usage(late, now)
    kept = [run for run in ready if not run.inbox.shape or run.usage(now) <= (least if run.ahead else least_paced)]
    too_large = sorted((run for run in kept if run.inbox.channels > size), key=lambda run: run.ahead)[1:]
    return [run for run in kept if run not in too_large]


def _least_usage(runs: Iterable[Run], now: float) -> float:
    return min((run.usage(now) for run in runs), default=float("inf"))


def _catch_up(shares: dict[Run, int], behind: list[Run]) -> None:
    """When a crowd arrives, equal shares would let everyone fall behind. The first of `behind` are kept up to date."""
    left = len(shares)
    for run in behind:
        more = min(run.inbox.hops * run.inbox.channels - shares[run], left)
        shares[run] += more
        left -= more
