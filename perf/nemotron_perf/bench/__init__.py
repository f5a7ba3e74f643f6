"""`nemotron-asr bench`: measurements of a running server, their results and their report."""
