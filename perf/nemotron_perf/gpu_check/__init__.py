"""`make gpu-check`: checks what this host can run against fp32, and times it. It needs no network."""
