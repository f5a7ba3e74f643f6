"""Live translation of a stream's transcript, by an LLM behind an OpenAI-compatible server."""
