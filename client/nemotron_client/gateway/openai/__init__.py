"""OpenAI's transcription API: files over HTTP, and Realtime over WebSocket."""
