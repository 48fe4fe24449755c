"""Synthesise the recordings in tests/speech, each with its turns (.rttm) and its lines (.tsv).

    apt-get install flite
    pip install piper-tts huggingface_hub av soxr soundfile     # in an environment of its own
    ORT_DISABLE_TELEMETRY=1 python -m scripts.make_test_speech [NAME...]

Piper adds noise as it speaks, so each run gives slightly different recordings. After a new `dialogue`, write the
goldens again. tests/speech/README.md credits the voices.
"""

import functools
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr
from piper import SynthesisConfig

from scripts.make_demo_clip import RATE, load
from scripts.make_demo_clip import VOICES as PIPER_VOICES

FOLDER = Path(__file__).resolve().parents[1] / "tests/speech"
# A voice and the speed at which it is played. Another speed moves pitch and formants, which makes another person.
# Only Piper's voices are slowed: they are made at 22 kHz, so they still reach 8 kHz.
SPEAKERS = {
    "cori": ("cori", 1),
    "john": ("john", 1),
    "ljspeech": ("ljspeech", 1),
    "awb": ("awb", 1),
    "slt": ("slt", 1),
    "kal16": ("kal16", 1),
    "cori-low": ("cori", 0.75),
    "john-high": ("john", 1.3),
    "ljspeech-low": ("ljspeech", 0.75),
    "john-low": ("john", 0.75),
}

# Each line has a speaker, a start, an end and a text. It is spoken at the pace that fills its time.
DIALOGUE = [
    ("john", 6.69, 7.12, "Hello?"),
    ("john", 7.55, 8.25, "Good morning."),
    ("john", 8.32, 10.02, "I did not know you were there."),
    ("ljspeech", 9.92, 11.03, "Neither did I."),
    ("john", 10.57, 14.70, "I am calling about the old piano that you are selling in the village."),
    ("ljspeech", 14.49, 17.92, "It is still here and it has only just been tuned."),
    ("john", 18.05, 21.49, "Then I would like to come and play it on Monday morning."),
    ("ljspeech", 18.15, 18.59, "Yes."),
    (
        "ljspeech",
        21.78,
        28.50,
        "Monday is fine if you bring a van and two strong friends to carry it down all the stairs.",
    ),
    ("john", 27.85, 30.00, "I will ask my brothers tonight."),
]
MEETING = [
    ("cori", 1.1, 4.5, "We have three things to decide about the garden today."),
    ("cori", 5.1, 7.4, "The first one is the broken fence."),
    ("ljspeech", 8.5, 10.9, "The wind knocked it over again."),
    ("john", 10.3, 12.9, "I can mend it early next week."),
    ("john", 15.4, 19.3, "But somebody will have to buy new posts and a box of long nails."),
    ("ljspeech", 17.7, 19.0, "I can do that."),
    ("cori", 19.4, 22.5, "Then the second question is what we should plant."),
    ("john", 23.65, 28.2, "Last year the beans did very well and the carrots were all eaten by rabbits."),
    ("cori", 28.3, 31.2, "So we need more beans and fewer rabbits."),
    ("john", 31.6, 34.8, "A row of onions might keep them away from the beds."),
    ("ljspeech", 34.0, 37.8, "My sister tried that and they simply walked around it."),
    ("awb", 38.4, 42.6, "Sorry I am late but the bridge was closed and I had to walk along the river."),
    ("cori", 43.0, 46.2, "You are just in time to talk about the water bill."),
    ("awb", 45.6, 49.9, "We could collect the rain from the roof of the shed in two large barrels."),
    ("john", 50.4, 54.5, "That would pay for itself before the end of the first dry summer."),
    ("ljspeech", 54.9, 59.4, "Then let us order them now and go outside while the sun is shining."),
]
MONOLOGUE = [
    "When I first came to the lighthouse there was no road and everything arrived by boat.",
    "The keeper before me had left a kettle and a long list of things that were broken.",
    "I spent the whole of that autumn on a ladder with a tin of white paint.",
    "In winter the waves came right over the wall and the windows were thick with salt.",
    "You might think that it was lonely but there was always something to watch.",
    "Seals slept on the rocks at low tide and the geese went over twice a year.",
    "Every evening I climbed ninety steps to wind the machine that turned the lamp.",
    "Now a computer does all of that and a man comes once a month to look at it.",
    "I still wake up at midnight and count the seconds between the flashes.",
    "Some habits are much harder to switch off than a light.",
]
# Each speaker says two long lines and a short one alone. They are in the order of SPEAKERS.
SOLOS = [
    "The ferry leaves the harbour at seven and reaches the island just before the shops are open.",
    "Most of the passengers bring a bicycle because there are hardly any buses on the other side.",
    "My neighbour grows tomatoes on the roof of her garage.",
    "A good loaf of bread needs nothing more than flour and water and a great deal of patience.",
    "The baker on our corner starts work at three and has usually sold everything by noon.",
    "Please remember to close the window when you leave the room.",
    "We followed the path through the forest until it ended at the edge of a frozen lake.",
    "Nobody wanted to be the first to cross so we lit a fire and waited for the guide.",
    "The museum is showing a collection of very old maps.",
    "The orchestra had only two days to learn the new piece before the concert in the town hall.",
    "During the last rehearsal a pigeon flew in and settled on top of the largest drum.",
    "You will find the spare key under the yellow flower pot.",
    "Our train stopped outside the station for an hour because a cow was standing on the line.",
    "The driver came through every carriage to say sorry and offered us all a cup of tea.",
    "Fresh snow is expected in the mountains by Thursday evening.",
    "My grandfather repaired clocks in a narrow workshop behind the market for almost fifty years.",
    "He could tell what was wrong with most of them just by listening for a minute or two.",
    "The library will be closed for painting until the end of June.",
    "The children built a raft from empty barrels and sailed it proudly across the village pond.",
    "It sank a few yards from the far bank and they all walked home covered in green mud.",
    "Turn left at the church and keep going until you see the mill.",
    "Bees can tell each other where the best flowers are by dancing in the darkness of the hive.",
    "The angle of the dance gives the direction and its length says how far they have to fly.",
    "I have ordered a larger table for the kitchen upstairs.",
    "The photographer waited all morning on the cliff for the fog to lift from the valley below.",
    "When it finally cleared she found that she had left the battery on the desk in her hotel.",
    "Seven boxes of oranges were delivered to the wrong address.",
    "Every spring the river floods the lower meadow and the farmer moves his sheep up the hill.",
    "By the time the water has gone the grass is thicker and greener than anywhere else around.",
    "The next lesson begins at a quarter past eleven tomorrow.",
]

piper_voice = functools.cache(lambda voice: load(PIPER_VOICES[voice]))


def speak(speaker: str, text: str, stretch: float) -> np.ndarray:
    """Return one sentence at one loudness, with no pause of 0.2 s. `stretch` makes it longer at the same pitch."""
    voice, speed = SPEAKERS[speaker]
    if voice in PIPER_VOICES:
        (sentence,) = piper_voice(voice).synthesize(text, SynthesisConfig(length_scale=stretch * speed))
        samples, rate = sentence.audio_float_array, sentence.sample_rate
    else:
        command = ["flite", "-voice", voice, "--setf", f"duration_stretch={stretch}", "-t", text, "-o", "/dev/stdout"]
        samples, rate = soundfile.read(io.BytesIO(subprocess.check_output(command)), dtype="float32")
    samples = soxr.resample(samples, rate * speed, RATE)
    samples *= 0.06 / samples.std()
    loud = np.flatnonzero(np.abs(samples) > 0.01)
    runs = np.split(loud, np.flatnonzero(np.diff(loud) > RATE // 5) + 1)
    return np.concatenate([samples[run[0] : run[-1]] for run in runs])


def speak_for(speaker: str, text: str, seconds: float) -> np.ndarray:
    """The best of a few tries to make a sentence last so long."""
    tries, stretch = [], 1.0
    while len(tries) < 10 and not any(abs(len(samples) / RATE - seconds) < 0.03 for samples in tries):
        tries.append(speak(speaker, text, stretch))
        stretch *= seconds * RATE / len(tries[-1])
    return min(tries, key=lambda samples: abs(len(samples) / RATE - seconds))


def write(file: str, seconds: float, lines: list[tuple[str, float, float, str]]) -> None:
    path = FOLDER / file
    mix = np.random.default_rng(0).normal(0, 0.0005, round(seconds * RATE))  # This is a quiet room.
    turns, rows = [], ["start\tend\tvoice\ttext\n"]
    for speaker, start, end, text in lines:
        first = round(start * RATE)
        samples = speak_for(speaker, text, end - start)[: len(mix) - first]
        mix[first : first + len(samples)] += samples
        length = len(samples) / RATE
        turns.append(f"SPEAKER {path.stem} 1 {start:.2f} {length:.2f} <NA> <NA> {speaker} <NA> <NA>\n")
        rows.append(f"{start:.2f}\t{start + length:.2f}\t{speaker}\t{text}\n")
    if path.suffix == ".flac":
        soundfile.write(path, mix, RATE, "PCM_16", compression_level=1)
    else:
        soundfile.write(path, mix, RATE, "OPUS", format="OGG", compression_level=0.9)  # This is 32 kbit/s.
    path.with_suffix(".rttm").write_text("".join(turns), encoding="utf-8")
    path.with_suffix(".tsv").write_text("".join(rows), encoding="utf-8")


def main() -> None:
    recordings = {
        "dialogue.flac": (30, DIALOGUE),  # It is lossless, because the goldens are computed from it.
        "meeting.opus": (60, MEETING),
        "monologue.opus": (50, [("john", 5 * n, 5 * n + 4.85, text) for n, text in enumerate(MONOLOGUE)]),
    }
    for n, speaker in enumerate(SPEAKERS):
        spans = zip([(0, 5.3), (5.5, 10.6), (10.8, 14)], SOLOS[3 * n : 3 * n + 3], strict=True)
        recordings[f"solo-{speaker}.opus"] = 14, [(speaker, *span, text) for span, text in spans]
    for file, (seconds, lines) in recordings.items():
        if Path(file).stem in sys.argv[1:] or not sys.argv[1:]:
            write(file, seconds, lines)


if __name__ == "__main__":
    main()
