"""Who is speaking right now.

    async with streamseg.Engine() as engine:
        async for event in engine.listen("mic"):
            if isinstance(event, streamseg.TurnEnded):
                print(event.speaker, event.start, event.end)

The names in `__all__` are public and stay. Submodules are not.
"""

from streamseg import startup  # noqa: F401
from streamseg.audio.items import Loss, Notice
from streamseg.audio.pcm import AudioFormat
from streamseg.blocking import Diarizer, diarize, embed, identify
from streamseg.config import load_settings
from streamseg.diagnosis import diagnose
from streamseg.engine.engine import Engine
from streamseg.engine.event_writer import write_events
from streamseg.engine.stream import Stream
from streamseg.engine.subscription import Subscription
from streamseg.errors import (
    BrokerError,
    DeviceError,
    ModelError,
    NoRoomError,
    RecogniserError,
    SettingsError,
    SourceError,
    StreamsegError,
    UnknownFormatError,
    VoiceConflictError,
    VoiceError,
)
from streamseg.files import check_overwrite, write_file
from streamseg.formats.captions import CAPTION_FORMATS, CaptionWriter
from streamseg.formats.meeting_file import Turn
from streamseg.formats.table import FORMATS, format_of
from streamseg.formats.transcripts.reader import WordReader, read_words
from streamseg.meeting.events import (
    Caption,
    CaptionDraft,
    Event,
    FloorChanged,
    Frames,
    Gap,
    Revised,
    RevisedTurn,
    SpeakerMerged,
    SpeakerNamed,
    SpeakerUnnamed,
    State,
    StreamEnded,
    StreamStarted,
    StreamWarning,
    TurnEnded,
    TurnStarted,
    decode_event,
    encode_event,
)
from streamseg.meeting.meeting import Meeting
from streamseg.meeting.recorder import MeetingRecorder
from streamseg.meeting.state import StreamState
from streamseg.meeting.timeline import Attribution, Timeline
from streamseg.models.inventory import Models
from streamseg.mqtt.sink import MqttSink
from streamseg.retry import retry_delays
from streamseg.settings import Settings, StandingSource
from streamseg.sources.local.microphone import microphones
from streamseg.sources.network.sender_clock import SenderClock
from streamseg.sources.source import Source
from streamseg.text import check_speaker_name, check_stream_name, decode_text, fit_stream_name, printable, redact
from streamseg.transcript.captioning import TranscriptCaptioner
from streamseg.transcript.captions import Captions
from streamseg.transcript.cues import Captioner
from streamseg.transcript.grouping import PARAGRAPHS, Grouping
from streamseg.transcript.languages import Hints
from streamseg.transcript.results import Report, Silence, SpeechBegan, Transcript
from streamseg.transcript.text import join_words
from streamseg.transcript.transcriber import Transcriber
from streamseg.transcript.transcription import Transcription
from streamseg.transcript.words import RecognisedWord, Word, bare, in_order, parse_words
from streamseg.tuning import Tuner
from streamseg.voices.choice import settle_embedder
from streamseg.voices.identity import Candidate, Identity
from streamseg.voices.people import People
from streamseg.voices.store import Voices

__version__ = "0.2.0"
__all__ = [
    "CAPTION_FORMATS",
    "FORMATS",
    "PARAGRAPHS",
    "Attribution",
    "AudioFormat",
    "BrokerError",
    "Candidate",
    "Caption",
    "CaptionDraft",
    "CaptionWriter",
    "Captioner",
    "Captions",
    "DeviceError",
    "Diarizer",
    "Engine",
    "Event",
    "FloorChanged",
    "Frames",
    "Gap",
    "Grouping",
    "Hints",
    "Identity",
    "Loss",
    "Meeting",
    "MeetingRecorder",
    "ModelError",
    "Models",
    "MqttSink",
    "NoRoomError",
    "Notice",
    "People",
    "RecognisedWord",
    "RecogniserError",
    "Report",
    "Revised",
    "RevisedTurn",
    "SenderClock",
    "Settings",
    "SettingsError",
    "Silence",
    "Source",
    "SourceError",
    "SpeakerMerged",
    "SpeakerNamed",
    "SpeakerUnnamed",
    "SpeechBegan",
    "StandingSource",
    "State",
    "Stream",
    "StreamEnded",
    "StreamStarted",
    "StreamState",
    "StreamWarning",
    "StreamsegError",
    "Subscription",
    "Timeline",
    "Transcriber",
    "Transcript",
    "TranscriptCaptioner",
    "Transcription",
    "Tuner",
    "Turn",
    "TurnEnded",
    "TurnStarted",
    "UnknownFormatError",
    "VoiceConflictError",
    "VoiceError",
    "Voices",
    "Word",
    "WordReader",
    "bare",
    "check_overwrite",
    "check_speaker_name",
    "check_stream_name",
    "decode_event",
    "decode_text",
    "diagnose",
    "diarize",
    "embed",
    "encode_event",
    "fit_stream_name",
    "format_of",
    "identify",
    "in_order",
    "join_words",
    "load_settings",
    "microphones",
    "parse_words",
    "printable",
    "read_words",
    "redact",
    "retry_delays",
    "settle_embedder",
    "write_events",
    "write_file",
]
