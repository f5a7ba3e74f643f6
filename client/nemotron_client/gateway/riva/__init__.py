"""Riva's speech recognition service, over gRPC."""
