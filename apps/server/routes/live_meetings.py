"""A meeting as it is now. One that runs is in the memory of its worker, which any other worker can ask."""

import asyncio

import msgspec
from msgspec.structs import replace

from streamseg import StreamsegError

from ..admission.refusal import Refusal
from ..archive.archive import LiveMeeting
from ..archive.edits import Merge, Rename
from ..archive.meetings import Stored
from ..service import Service
from ..streams.connection import Connection


class Remember(msgspec.Struct, frozen=True, tag_field="op", tag="remember"):
    speaker: str
    name: str
    replace: bool


class _Question(msgspec.Struct, frozen=True):
    """Each worker brings the archive up to date. The one that has the meeting makes the `change`, or `read`s it."""

    id: str | None = None
    stream: str | None = None
    change: Rename | Merge | Remember | None = None
    read: bool = False


class _Answer(msgspec.Struct, frozen=True):
    id: str
    started: str
    live: LiveMeeting | None = None
    error: str | None = None
    cause: str = "sample"
    known_as: str | None = None


async def catch_up(service: Service, id: str | None = None) -> None:
    """Bring the archive up to date.

    It then lists every meeting that has started or ended, and has all of meeting `id`.
    """
    await _ask(service, _Question(id))


async def live_meeting(service: Service, id: str) -> LiveMeeting | None:
    return answer.live if (answer := await _ask(service, _Question(id, read=True))) else None


async def read_meeting(service: Service, id: str) -> Stored:
    archive, live = service.archive, await live_meeting(service, id)
    if live is None:
        return await archive.work(lambda: archive.meetings.read(id))
    if not live.in_archive:
        return Stored(live.summary, live.document)
    summary, document = await archive.work(lambda: archive.meetings.read(id, live.document))
    return Stored(replace(summary, running=live.summary.running, duration=live.summary.duration), document)


async def newest_id(service: Service, stream: str) -> str:
    if answer := await _ask(service, _Question(stream=stream)):
        return answer.id
    if id := await asyncio.to_thread(service.archive.meetings.newest_of, stream):
        return id
    raise Refusal("missing", f"No stream {stream} is running or has a meeting.", "/v1/meetings lists the meetings.")


async def tell_stream(service: Service, id: str, change: Rename | Merge | Remember) -> Refusal | None:
    """Have the meeting's stream make the change, so that its events and captions follow. If it did not, return why."""
    if not (answer := await _ask(service, _Question(id, change=change))):
        return Refusal("conflict", "The stream has ended.", "Try again.")
    return Refusal(answer.cause, answer.error, known_as=answer.known_as) if answer.error else None


async def answer_peer(service: Service, connection: Connection) -> None:
    await connection.accept()
    if question := await connection.receive():
        answer = await _answer(service, msgspec.json.decode(question, type=_Question))
        await connection.send(msgspec.json.encode(answer).decode())


async def _ask(service: Service, question: _Question) -> _Answer | None:
    replies = await service.peers.ask("/meeting", msgspec.json.encode(question))
    answers = [await _answer(service, question), *(msgspec.json.decode(data, type=_Answer | None) for data in replies)]
    return max(filter(None, answers), key=lambda answer: answer.started, default=None)


async def _answer(service: Service, question: _Question) -> _Answer | None:
    archive = service.archive
    await archive.catch_up(question.id)
    if (record := archive.newest_of(question.stream) if question.stream else archive.record(question.id)) is None:
        return None
    try:
        match question.change:
            case Rename(speaker, None):
                await record.stream.unname_speaker(speaker)
            case Rename(speaker, str(name)):
                await record.stream.name_speaker(speaker, name)
            case Merge(speaker, into):
                await record.stream.merge_speakers(speaker, into)
            case Remember(speaker, name):
                await record.stream.save_voice(speaker, name, replace=question.change.replace)
    except StreamsegError as error:
        refusal = Refusal.of("sample", error)
        return _Answer(record.id, record.started, None, str(refusal), refusal.cause, refusal.known_as)
    return _Answer(record.id, record.started, await archive.live(record) if question.read else None)
