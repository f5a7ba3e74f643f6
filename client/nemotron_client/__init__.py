"""Wire types, SDK and command line for a nemotron-asr server."""
