"""Each setting's help. The flags show it, and `scripts/make_reference.py` writes config.toml and the manual from it."""

from typing import NamedTuple

from streamseg import Settings


class Help(NamedTuple):
    text: str
    value: str | None = None
    """This is what `--help` calls the flag's value. A switch has none."""
    example: str | None = None
    """This is the TOML that config.toml shows, if not the default."""
    unset: str | None = None
    """This says what happens by default, if the default's value does not."""


SECTIONS = {
    "Engine": {
        "device": Help("where the networks run: auto, cpu, cuda or cuda:N; only auto falls back to the CPU", "NAME"),
        "hop": Help(
            "the time between decisions; halving it doubles the work",
            "SECONDS",
            "0.25",
            "0.25 on the CPU, 0.1 on a GPU",
        ),
        "latency": Help("how long a label may still change; at least the hop plus 0.034, and at most 5", "SECONDS"),
        "embedder": Help("the voiceprint model: auto, campplus, builtin, resnet34 or none", "NAME"),
        "max_speakers": Help(
            "the most people to tell apart, up to 64; a further voice gets the most similar speaker's id",
            "N",
            unset="the 64 most recent",
        ),
        "speakers": Help("how many people will speak, if you know", "N", "2"),
        "revise": Help("also correct the stream's past, with `revised` events"),
        "calibration": Help("the corrections that `streamseg tune` wrote", "FILE", '"tuned.json"'),
        "models": Help(
            "a folder of model files; only a missing Whisper model is then downloaded",
            "DIR",
            '"models"',
            "downloaded on first use",
        ),
        "voices": Help("the store of known voices", "PATH", '"voices.json"', "in your data folder"),
        "optional_voices": Help("continue without names if another embedder made the store of voices"),
        "threads": Help("CPU threads for the networks; 0 takes every core, up to eight", "N"),
        "whole_windows": Help("turn off the CPU's shortcuts, which doubles its work"),
        "eager": Help("launch GPU kernels one by one, for debugging"),
        "max_lag": Help("how far a live stream may fall behind before it skips with a gap: 0.5 to 60", "SECONDS"),
        "node": Help(
            "this process's name on MQTT and in `state` events",
            "NAME",
            '"office-1"',
            "made from the host's name",
        ),
    },
    "MQTT": {
        "mqtt": Help(
            "a broker: mqtt://[user:password@]host[:port], or mqtts:// for TLS", "URL", '"mqtt://localhost:1883"'
        ),
        "mqtt_prefix": Help("the first level of the topics", "TOPIC"),
        "mqtt_username": Help("the user, if the URL names none", example='"streamseg"'),
        "mqtt_password": Help("that user's password", example='"change me"'),
        "mqtt_ca": Help("the certificate authorities to trust", "FILE", '"ca.pem"', "the system's"),
        "mqtt_cert": Help("a client certificate, as PEM", "FILE", '"client.pem"'),
        "mqtt_key": Help("that certificate's key, without a passphrase", "FILE", '"client.key"'),
        "home_assistant": Help("give Home Assistant a device for each stream that has a lasting name"),
        "home_assistant_prefix": Help("Home Assistant's discovery topic"),
    },
    "Captions": {
        "asr_model": Help("a Whisper size, repository or folder, for every command but serve", "NAME|DIR"),
        "asr_device": Help("where Whisper runs: cpu, cuda or cuda:N; auto follows `device`", "NAME"),
        "asr_url": Help(
            "transcribe on this OpenAI-compatible server, with the key in STREAMSEG_ASR_KEY",
            "URL",
            '"http://localhost:8000/v1"',
            "on this machine",
        ),
        "asr_key": Help("that server's key", example='"change me"'),
        "language": Help(
            "the language, or those that may be spoken, such as en,es", "CODES", '"en"', "found for each utterance"
        ),
        "vocabulary": Help("names and terms to expect", "TEXT", '"Ada, Numba"'),
    },
    "Server": {
        "host": Help("the address to listen on; beyond loopback, set STREAMSEG_TOKEN", "ADDRESS"),
        "port": Help("the port to listen on", "N"),
        "token": Help("the secret that clients must send; it is needed beyond loopback", example='"change me"'),
        "no_token": Help("serve beyond loopback without a token"),
        "allow_origin": Help("other origins whose pages may connect, such as https://app.example.org", "ORIGIN"),
        "allow_host": Help("further names that the Host header may have, such as speech.example.org", "NAME"),
        "tls_cert": Help("serve HTTPS with this certificate chain", "FILE", '"server.pem"'),
        "tls_key": Help("that certificate's private key", "FILE", '"server.key"'),
        "audiosocket_port": Help("take Asterisk's AudioSocket calls on this port", "N", "9092"),
        "audiosocket_allow": Help("the addresses or networks of Asterisk hosts beyond loopback", "NETWORK"),
        "workers": Help("how many processes share the streams", "N"),
        "max_streams": Help("refuse streams beyond this many; each split channel counts as one", "N"),
        "max_subscribers": Help("refuse clients of /v1/events beyond this many", "N"),
        "idle_timeout": Help("end a stream that sends nothing for this long", "SECONDS"),
        "resume_grace": Help("keep a dropped stream for its client this long", "SECONDS"),
        "server_asr_model": Help(
            "the server's Whisper model, which `serve --asr-model` sets",
            "NAME|DIR",
            '"tiny"',
            "no transcription",
        ),
        "max_transcriptions": Help(
            "how many streams each worker transcribes at a time", "N", "4", "depends on the device"
        ),
        "meetings": Help("the archive of meetings", "PATH", '"meetings.db"', "in your data folder"),
        "keep_meetings": Help("keep every meeting for this many days after its end", "DAYS", "30", "an hour"),
        "max_archive_bytes": Help("store nothing new once the archive has this size", "N"),
    },
}
HELP = {key: help for section in SECTIONS.values() for key, help in section.items()}


def flag_help(key: str) -> str:
    help, default = HELP[key], getattr(Settings(), key)
    if isinstance(default, tuple):
        return f"{help.text}; may be repeated"
    shown = help.unset or (None if isinstance(default, bool) else default)
    return help.text if shown is None else f"{help.text} (default: {shown})"
