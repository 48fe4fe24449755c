"""Whether `diarize --same-people` gives one person one id in all the recordings of a set.

    python -m benchmarks.same_people [--embedder builtin] [--sets composed]

A speaker of a result counts as the person whom they overlap most. A return is a person's appearance in a recording
after their first, and it is linked if their main id there is that of their first appearance.
"""

import argparse
import tempfile
from collections import Counter

import streamseg
from benchmarks.speakers import RATE, recordings_of


def measure(sets, **settings):
    people, first_ids, owners, counts = streamseg.People(), {}, {}, Counter()
    for recording in recordings_of(sets):
        shared = Counter()
        for turn in streamseg.diarize(recording.audio, rate=RATE, people=people, **settings).turns:
            for who, talks in recording.talks.items():
                shared[turn.speaker, who] += talks[round(turn.start * RATE) : round(turn.end * RATE)].sum()
        truly = {id: who for (id, who), _ in reversed(shared.most_common())}
        main_ids = {who: id for (id, who), _ in reversed(shared.most_common()) if truly[id] == who}
        for who, id in main_ids.items():
            counts.update(returns=who in first_ids, linked=first_ids.get(who) == id)
            first_ids.setdefault(who, id)
        counts.update(confused=sum(owners.setdefault(id, who) != who for id, who in truly.items()))
    print(f"{len(first_ids)} people got {len(owners)} ids. {int(counts['linked'])} of {int(counts['returns'])} returns")
    print(f"were linked, and {counts['confused']} speakers got the id of someone else.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--embedder", default="auto")
    parser.add_argument("--sets", nargs="+", choices=["composed", "real", "field"], default=["composed"])
    arguments = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as scratch:
        measure(tuple(arguments.pop("sets")), voices=scratch, **arguments)
