"""OpenAI's and Riva's speech APIs and a captions page, as a thin layer over the SDK."""
