"""The numbers that steer the diarizer and are set by hand, each with its reason. Training fits all the others.

Lengths are in frames of about 17 ms.
"""

from typing import NamedTuple

# Gain

FAINT_STREAM_DB = -47.0
"""A stream is raised until its loudest sound reaches this. Below it, the embedders' fixed floor makes voices alike."""
QUIET_TALKER_DB = 18.0
"""Sound this far under the loudest is raised, because segmentation normalises a whole window and would lose it."""
MOST_TALKER_GAIN_DB = 12.0
"""It is raised by at most this much. More turns breath and distant voices into speech."""
NOISE_MARGIN_DB = 42.0
"""The noise floor is never raised closer to the loudest sound than this, for the same reason."""

# Speech

SMOOTHING_PER_FRAME = 0.94
"""The weight left to earlier windows for each frame of hop. A quarter of a second leaves 0.4, and two seconds none."""
SHORTEST_FRAMES = 6
"""A pause of up to this length is bridged, and a shorter sound is dropped. No syllable is shorter."""
AUDIBLE_DB = 10.0, 35.0
"""Sound is audible this far over the noise floor, and within this much of the loudest. Whispers lie in that range."""
UNCLAIMED_FRAMES = 30
"""Audible sound without speech goes to the diarizer once it lasts this long. Most breaths and knocks are shorter."""
UNCLAIMED_DOUBT = 0.02
"""It is kept only if it is less likely than this to be no voice. Real rooms have far more noises than whispers."""
SURE_SPEECH = 0.95
"""Speech of this probability is never dropped. Music seldom reaches it, and an odd voice can be embedded like music."""

# Clips

CLIP_FRAMES = 72
"""A clip holds 1.2 s. That is enough to know a voice by, and short enough to follow a change of speaker."""
LEAST_CLIP_FRAMES = 12
"""An embedding of less says nothing. An utterance gets its first clip at this length, or when it ends."""
STEADY_FRAMES = 180
"""An utterance that has lasted this long gets clips half as often, because its speaker is known by then."""

# Memory

PENDING_CLIPS = 4
"""The newest clips are voted on again with each new one. Four cover the default latency."""
CLIPS_PER_PERSON = 32
"""This many of a person's older clips are remembered. More cost time and hardly change a vote."""
KEYS_PER_RECLUSTERING = 3
"""A memory is clustered again after one new clip for so many that it holds, which costs about as much as the votes."""

# Names

LEAST_NAMING_S = 1.2
"""A name needs this much speech without overlap, which is one whole clip. A single word can sound like anyone."""
NAMING = 0.95
"""A name is given only at this probability, because a wrong name is worse than none."""
NAMED_MATCH = 0.8
"""For the same reason, a clip without overlap goes to those who have names only if it matches them this well."""
RIVAL_ODDS = 3.0
"""A known voice must also be so many times as likely as the next one. A near tie stays unnamed."""


class Schedule(NamedTuple):
    """A schedule says how a stream's windows are combined, and how often its speech is cut into clips."""

    windows: int
    """This many of the newest windows are averaged."""
    speech: float
    """A track speaks above this probability. The network spreads speech a little beyond what reference labels mark."""
    early_frames: int
    """The network starts and stops speech this much earlier than reference labels do."""
    clip_step_frames: int
    whole_file: bool
    """If this is set, a frame waits until every window that covers it has been scored."""


LIVE = Schedule(windows=1, speech=0.55, early_frames=2, clip_step_frames=15, whole_file=False)
"""Four clips a second let a frame see three later clips before it is final."""
WHOLE_FILE = Schedule(windows=7, speech=0.58, early_frames=1, clip_step_frames=60, whole_file=True)
"""Clips hardly overlap here, because each is compared with all the others."""
WHOLE_FILE_HOP_FRAMES = 120
"""On the whole-file schedule, every frame lies in five windows."""
