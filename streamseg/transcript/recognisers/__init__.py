"""The recognisers: Whisper on this machine, or a server that speaks OpenAI's transcriptions."""
