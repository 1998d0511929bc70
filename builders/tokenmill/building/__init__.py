"""Plan and run a build."""
