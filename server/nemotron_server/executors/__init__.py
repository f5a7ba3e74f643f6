"""Three ways to run the network, behind `base.Executor`."""
