"""Who speaks when in a simulated conversation: a stretch of a real recording's turns, or a made-up call or crowd."""

import numpy as np

KINDS = {"meeting": 0.26, "pair": 0.12, "call": 0.2, "broadcast": 0.08, "panel": 0.22, "monologue": 0.06, "crowd": 0.06}
MOST_PEOPLE = 39
TRUTHS = MOST_PEOPLE + 1
"""A clip is one person's, or nobody's."""
MOST_AT_A_TABLE = 15


def draw_turns(random, recordings, kind, seconds):
    """A list of (person, start, end). `recordings` is `corpora.turn_taking`."""
    made_up = {"call": _call, "crowd": _crowd}.get(kind)
    turns = made_up(random, seconds) if made_up else _stretch(random, recordings, kind, seconds)
    if kind in ("meeting", "panel") and random.random() < 0.5:
        turns = _with_more_people(random, turns)
    people, chance = sorted({who for who, _, _ in turns}), random.choice([0.05, 0.25, 0.5])
    for speaker, start, end in turns.copy():  # Listeners put in a word or two.
        who, at = people[random.integers(len(people))], random.uniform(start + 1, max(end + 0.3, start + 1))
        until = min(at + random.uniform(0.25, 1.2), seconds)
        is_free = not any(other == who and begin < until + 0.1 and at - 0.1 < stop for other, begin, stop in turns)
        if who != speaker and is_free and at < min(end + 0.3, seconds - 0.3) and random.random() < chance:
            turns.append((who, at, until))
    return turns


def _with_more_people(random, turns):
    """Each part is shared among a few people, because the recordings seldom have more than four."""
    parts = {who for who, _, _ in turns}
    shares = random.dirichlet(np.full(min(random.integers(2, 4), MOST_AT_A_TABLE // len(parts)), 2.0))
    shared, last = [], None
    for who, start, end in turns:
        if who != last or random.random() < 0.2:
            last, person = who, random.choice(len(shares), p=shares)
        shared.append((f"{who}/{person}", start, end))
    return shared


def _stretch(random, recordings, kind, seconds):
    """A pair keeps two people of a meeting, and a panel is a broadcast whose long turns are shortened."""
    recordings = recordings["broadcasts" if kind in ("broadcast", "panel") else "meetings"]
    while True:
        turns = sorted(recordings[random.integers(len(recordings))], key=lambda turn: turn[1])
        most = {"pair": 2, "monologue": 1}.get(kind, MOST_AT_A_TABLE)
        kept = set(random.permutation(sorted({who for who, _, _ in turns}))[:most].tolist())
        turns = [turn for turn in turns[random.integers(len(turns)) // 2 :] if turn[0] in kept]
        longest_turn = random.uniform(3, 10) if kind in ("panel", "pair") else 40
        longest_silence, haste = random.choice([0.6, 2, 4]), random.choice([0.1, 0.4, 0.8])
        stretch, removed, latest = [], turns[0][1] - 0.5 if turns else 0, 0.0
        for who, start, end in turns:
            removed += max(start - removed - latest - random.uniform(0.2, longest_silence), 0)
            if stretch and stretch[-1][0] != who and start - removed > latest - 0.2 and random.random() < haste:
                removed = start - max(latest - random.uniform(0.1, 1.5), stretch[-1][1])  # They cut in.
            start = max(start - removed, 0)
            if start > seconds:
                break
            end = min(end - removed, start + longest_turn * random.uniform(0.5, 1), seconds)
            start = max([start, *(until for other, _, until in stretch[-8:] if other == who)])
            if end - start > 0.15:
                stretch.append((who, start, end))
                latest = max(latest, end)
        if latest > 0.6 * seconds:
            return stretch


def _call(random, seconds):
    """Two people take turns of a few phrases."""
    turns, at, who = [], random.uniform(0.2, 2), 0
    usual_s, gap_s = random.uniform(1, 3, 2), random.uniform(0, 0.9)
    while at < seconds:
        for _ in range(random.geometric(0.55)):
            start = max([at, *(end + 0.1 for other, _, end in turns[-6:] if other == who)])
            at = start + max(usual_s[who] * random.lognormal(-0.2, 0.7), 0.3)
            turns.append((who, start, at))
            at += random.uniform(0.15, 0.9)
        at, who = max(at - 0.5 + random.normal(gap_s, 0.4), 0), 1 - who
    return [(str(who), start, min(end, seconds)) for who, start, end in turns if start < seconds - 0.2]


def _crowd(random, seconds):
    """Strangers speak one after another, as at a counter. Some come back."""
    turns, at, people, returning = [], random.uniform(0.2, 2), 0, random.uniform(0.1, 0.5)
    while at < seconds - 0.5:
        is_new = not people or (people < MOST_PEOPLE and random.random() > returning)
        who, people = people if is_new else random.integers(people), people + is_new
        turns.append((str(who), at, min(at + np.clip(random.lognormal(1.3, 0.7), 0.5, 12), seconds)))
        at = turns[-1][2] + random.uniform(0.05, 1.2)
    return turns
