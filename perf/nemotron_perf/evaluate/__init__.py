"""`nemotron-asr evaluate`: the accuracy of a running server. It needs no PyTorch."""
