"""The connection loop for every client that sends audio, whatever its protocol."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator
from functools import partial

import numpy as np

from streamseg import AudioFormat, Event, Loss, Notice, SettingsError, Source, SourceError, StreamEnded, StreamsegError

from ..admission.demand import CountedSource
from ..admission.refusal import Refusal
from ..protocols.codec import SLICE_BYTES, Audio, Codec, Command, Flush, Gap, Pause, Reply, SetHints, Start, Stop, Warn
from ..protocols.messages import Merge, Name, Remember, Unname, Words, warning_after
from ..protocols.outbox import Outbox
from ..service import DEVICE_FAILED, Service
from .backlog import Backlog
from .connection import MESSAGES_PER_TURN, NORMAL, SERVER_FAULT, Connection, first_of
from .relabel import relabel
from .session import RATE, Session

LAST_READ_WAIT_S = 30.0
HELD_BACK_CHECK_S = 2.0


class Producer:
    """This carries out what a codec reads from a connection, and sends back the events or transcripts that it wants."""

    def __init__(self, service: Service, connection: Connection, codec: Codec) -> None:
        self._service, self._connection, self._codec = service, connection, codec
        self._tracks: list[Session] = []
        self._outbox = Outbox(codec)
        self._commands: deque[Command] = deque()
        self._idle_since: float | None = None  # This is None while the client has to wait for the server.
        self._stop_reason = "end"
        self._repeated_bytes = 0  # This much of the next audio has come before, on an earlier connection.
        self._refusal: Refusal | None = None  # It is raised once the client has had `stream_ended`.

    async def serve(self, start: Start | None = None) -> None:
        """Serve until the streams have ended or the client has gone. Without `start`, the client must send one."""
        service, connection, awaits_start = self._service, self._connection, start is None
        if start is None:
            async with service.handshakes.waiting_for(self._codec.handshake):
                if not isinstance(first := await self._obey(), Start):
                    return
            start = first
        try:
            for name in start.names:
                session, taken_over = await service.streams.attach(connection, name, start, self._codec)
                if not self._codec.sends_events:
                    self._outbox.follow(len(self._tracks), session)
                self._tracks.append(session)
            if not awaits_start:  # Up to here, a refusal can still be the answer to the handshake.
                await connection.accept()
            if start.resume_after is not None and start.resume_from_s is not None:
                self._repeated_bytes = session.mark_return_at(start.resume_from_s, "disconnected")
            elif start.resume_after is not None:
                session.mark_return("disconnected")
            self._commands += start.warnings
            jobs = [self._send_events(start.resume_after), self._read(), self._time_out(), _refuse_when(taken_over)]
            await first_of(*jobs, *([] if session.stream.live else [self._read_ahead()]))
            delivered = type(session.last_sent) is StreamEnded and not connection.gone
            if session.key and (delivered or connection.close_code == NORMAL):
                service.streams.abandon(session, "closed")
        finally:
            for session in self._tracks:
                service.streams.detach(session, "disconnected" if connection.gone else "error")
        if service.engine.failure and self._codec.replies:
            await connection.close(SERVER_FAULT, " ".join(DEVICE_FAILED))
        elif self._refusal:
            raise self._refusal

    # These methods carry audio and commands from the client to the streams.

    async def _read(self) -> None:
        """While a client waits for its last events, this reads on, to let it finish sending and to see it leave."""
        try:
            await self._decode_audio()
        except Refusal as refusal:
            self._end("error", refusal)
        except StreamsegError as error:
            if self._connection.close_code is None:  # A drop may cut a header short, and can still be resumed.
                self._end("error", Refusal.of("audio", error))
        if self._connection.close_code is None:
            self._end(self._stop_reason)
        self._idle_since = time.monotonic()
        while self._codec.replies and self._connection.close_code is None:
            with contextlib.suppress(Refusal):
                await self._connection.receive()

    async def _decode_audio(self) -> None:
        """Feed the audio that `_obey` cannot write as it is, through one `Source` for as long as its format lasts."""
        session, command = self._tracks[0], await self._obey()

        async def chunks(format: AudioFormat | None) -> AsyncIterator[bytes]:
            nonlocal command
            while type(command) is Audio and command.format is format:
                yield command.data
                command = await self._obey()

        while type(command) is Audio and not session.ended:
            split = session.is_container and len(self._tracks) > 1
            admit = (lambda _: None) if split else partial(self._service.streams.admit_channels, session)
            source = CountedSource(
                chunks(command.format), admit, format=command.format or session.format, split_channels=split
            )
            await (self._deal_channels(source) if split else session.stream.feed(source))
            if session.is_container:  # The end of a container is the end of the stream.
                return

    async def _deal_channels(self, source: Source) -> None:
        """A container for several tracks has a channel for each."""
        async with source:
            async for chunk in source:
                if any(session.ended for session in self._tracks):
                    return
                if isinstance(chunk, Loss):
                    for session in self._tracks:
                        session.stream.gap(chunk.samples / RATE, chunk.reason)
                elif isinstance(chunk, Notice):
                    for session in self._tracks:
                        session.stream.warn(chunk.code, chunk.message, outage=chunk.outage)
                elif len(chunk):
                    await self._deal_audio(chunk.reshape(len(chunk), -1).T)

    async def _deal_audio(self, channels: np.ndarray) -> None:
        if (count := len(channels)) > len(self._tracks):
            raise SourceError(f"The audio has {count} channels.", f"Connect with channels={count}.")
        for session, samples in zip(self._tracks, channels, strict=False):
            await session.room()
            if not session.ended:
                await session.stream.write(samples)

    async def _obey(self) -> Start | Audio | Stop:
        """Carry out the client's commands, up to one that the caller has to handle."""
        commands, tracks = self._commands, self._tracks
        while True:
            self._idle_since = time.monotonic()
            try:
                if not commands:
                    self._outbox.check_room()
                    await self._connection.receive_until(self._take)
                if type(command := commands.popleft()) is not Audio:
                    if isinstance(command, Stop):
                        self._idle_since, self._stop_reason = None, command.reason
                    if isinstance(command, Start | Stop):
                        return command
                    await self._control(command)
                    continue
            except StreamsegError as error:
                await self._send(warning_after(tracks[0].last_sent, "bad_message", str(error)))
                continue
            session = tracks[command.track]
            self._idle_since = None
            if len(command.data) >= SLICE_BYTES:
                await asyncio.sleep(0)
            await session.room()
            if session.ended:
                return Stop()
            if command.format or session.is_container:
                return command
            await session.stream.write(command.data)

    def _take(self, message: bytes | str | None) -> bool:
        """Decode a message, and write the audio that takes no waiting. True means that commands are left."""
        commands, self._idle_since = self._commands, time.monotonic()
        if (repeated := self._repeated_bytes) and message and type(message) is bytes:
            self._repeated_bytes = max(repeated - len(message), 0)
            if not (message := message[repeated:]):
                return False
        commands += [Stop("disconnected")] if message is None else self._codec.decode(message)
        while commands:
            command = commands[0]
            if type(command) is not Audio or command.format or not self._tracks[command.track].try_write(command.data):
                return True
            commands.popleft()
        self._outbox.check_room()
        return False

    async def _control(self, command: Command) -> None:
        match command:
            case Gap(track, seconds, reason):
                self._tracks[track].stream.gap(seconds, reason)
            case Pause(track, code, message):
                self._tracks[track].stream.warn(code, message, outage=True)
            case Warn(code, message):
                self._tracks[0].stream.warn(code, message)
            case Flush(track) if transcription := self._tracks[track].transcription:
                transcription.flush(self._tracks[track].stream.received, answered=True)
            case SetHints(hints):
                for session in self._tracks:
                    if session.transcription:
                        session.transcription.hints = hints
            case Reply(text):
                self._outbox.add(text)
            case Name() | Unname() | Remember() | Merge():
                await relabel(self._tracks[0].stream, command, self._service.guard, self._connection)
            case Words() if self._tracks[0].transcription:
                raise SettingsError("The words were ignored, as the server transcribes.", "Connect without captions=1.")
            case Words(words) if captions := self._tracks[0].captions:
                self._idle_since = None
                await captions.add(words)

    async def _read_ahead(self) -> None:
        """Only a producer that has to wait gets a backlog: for the others it would be a needless queue."""
        while self._idle_since or self._tracks[0].stream.lag < self._service.settings.max_lag:
            await asyncio.sleep(HELD_BACK_CHECK_S)
        await Backlog(self._service.backlog_total).fill(self._connection)

    # These methods carry events from the streams to the client.

    async def _send_events(self, after: int | None) -> None:
        """Send the kept events that follow `after`, and then each new one, until all tracks have ended."""
        session, send, encode = self._tracks[0], self._connection.send_all, self._codec.encode
        if after is not None:
            if after < session.forgotten_seq:
                lost = f"The events from {after + 1} to {session.forgotten_seq} are no longer kept."
                last_seen = Event(stream=session.stream.name, run=session.stream.run, seq=after)
                await self._send(warning_after(last_seen, "events_dropped", lost))
                await self._send(session.stream.state)
            for text in [text for seq, text in session.kept if seq > after]:
                await send([text])
        if session.events is None:
            await self._outbox.send_all(self._connection, self._tracks)
            return
        while type(session.last_sent) is not StreamEnded and (events := await session.events.batch(MESSAGES_PER_TURN)):
            texts = []
            for event in events:
                session.keep(event, text := encode(event))
                texts.append(text)
                if type(event) is StreamEnded:  # The subscription goes on with the name's next run.
                    break
            await send(texts)

    async def _send(self, event: Event) -> None:
        await self._connection.send_all([self._codec.encode(event)])

    # These methods end the connection.

    async def _time_out(self) -> None:
        """End an idle stream, then give up on a client that does not read its end. One timer serves all messages."""
        limit_s = self._service.settings.idle_timeout
        while (left_s := limit_s - (time.monotonic() - self._idle_since if self._idle_since else 0)) > 0:
            await asyncio.sleep(left_s)
        advice = "Keep sending, or raise idle_timeout."
        self._end("idle", Refusal("idle", f"Idle: nothing arrived for {limit_s:g} s.", advice))
        if not self._codec.replies:
            return
        for session in self._tracks:
            await session.finished.wait()
        await asyncio.sleep(LAST_READ_WAIT_S)
        self._service.streams.abandon(self._tracks[0], "idle")
        self._refusal = Refusal("idle", "The last events were not read in time.", "Read while you send.")

    def _end(self, reason: str, refusal: Refusal | None = None) -> None:
        for session in self._tracks:
            if refusal and not session.ended:
                self._refusal = refusal
                if self._codec.sends_events:
                    session.stream.warn(refusal.cause, str(refusal))
            session.end(reason)


async def _refuse_when(taken_over: asyncio.Event) -> None:
    await taken_over.wait()
    raise Refusal("resumed", "The stream was resumed on another connection.")
