"""Load for a running server, over gRPC and from several processes. It needs neither torch nor perf_analyzer."""
