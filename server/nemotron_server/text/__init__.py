"""Rewrites the segments of a result: numbers as digits, and repeated words collapsed. Nothing here needs torch."""
