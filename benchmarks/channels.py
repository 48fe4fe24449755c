"""Confusion and false turns on two-channel calls, mixed and split: `python -m benchmarks.channels --help`."""

import argparse
import asyncio

import streamseg
from benchmarks.calls import CONDITIONS, call, leaked
from streamseg.apps.evaluation.scoring import Score, Turn, score

CALLS = [[["john"], ["cori"]], [["awb"], ["slt", "kal16"]], [["ljspeech"], ["ljspeech-low"]]]


async def turns_of(engine, audio, *, split, offline=False):
    format = streamseg.AudioFormat("f32le", channels=audio.shape[1], split_channels=split)
    if offline:

        async def chunks():
            yield audio.tobytes()

        meeting = await engine.diarize(streamseg.Source(chunks(), format=format))
        return [Turn(turn.speaker, turn.start, turn.end) for turn in meeting.turns]
    stream = engine.open("call", format=format)
    await stream.write(audio)
    stream.end()
    return [Turn(e.speaker, e.start, e.end) async for e in stream if isinstance(e, streamseg.TurnEnded)]


def false_turns(truth, found):
    """Return how many turns lie mostly outside the speech of the person whom their id fits best.

    A second id is false.
    """

    def shared(turns, person):
        spans = [turn for turn in truth if turn.speaker == person]
        return sum(max(0, min(a.end, b.end) - max(a.start, b.start)) for a in turns for b in spans)

    ids = {turn.speaker for turn in found}
    people = {
        max(ids, key=lambda id: shared([turn for turn in found if turn.speaker == id], person)): person
        for person in {turn.speaker for turn in truth}
    }
    return sum(shared([turn], people.get(turn.speaker)) < (turn.end - turn.start) / 2 for turn in found)


async def main(split, offline):
    print("| Between the channels | DER % | Miss % | False alarm % | Confusion % | False turns | Ids (7 people) |")
    print("|---|---|---|---|---|---|---|")
    async with streamseg.Engine() as engine:
        for name, leaks in CONDITIONS.items():
            total, false, turns = Score(), 0, 0
            for seed, sides in enumerate(CALLS):
                audio, truth = call(sides, seed)
                truth = [Turn(*turn) for turn in truth]
                found = await turns_of(engine, leaked(audio, leaks, seed), split=split, offline=offline)
                total, false, turns = total + score(truth, found), false + false_turns(truth, found), turns + len(found)
            rates = [total.der, *map(total.percent, (total.miss_s, total.false_alarm_s, total.confusion_s))]
            cells = [name, *(f"{rate:.1f}" for rate in rates), f"{false} of {turns}", str(total.found_speakers)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mixed", action="store_true", help="mix the channels, as without --split-channels")
    parser.add_argument("--offline", action="store_true", help="score `diarize`, not the live labels")
    arguments = parser.parse_args()
    asyncio.run(main(not arguments.mixed, arguments.offline))
