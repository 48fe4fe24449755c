"""Carries out the messages that change a stream's speakers, for its producer and for subscribers."""

from streamseg import SettingsError, Stream

from ..admission.guards import Guard
from ..admission.refusal import Refusal
from ..protocols.messages import Merge, Name, Relabel, Remember, Unname
from .connection import Connection


async def relabel(stream: Stream, message: Relabel, guard: Guard, sender: Connection) -> None:
    """Name, unname, merge or remember a speaker.

    If that is impossible, raise `StreamsegError`, which ends neither the stream nor the connection.
    """
    match message:
        case Name(speaker, name):
            await stream.name_speaker(speaker, name)
        case Unname(speaker):
            await stream.unname_speaker(speaker)
        case Merge(speaker, into):
            await stream.merge_speakers(speaker, into)
        case Remember(speaker, name):
            try:
                guard.check_voices(sender.scope, from_peer=sender.from_peer)
            except Refusal as refusal:
                raise SettingsError(refusal.reason, refusal.remedy) from None
            await stream.save_voice(speaker, name, replace=message.replace)
