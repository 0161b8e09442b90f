"""Files: the run folder, the checkpoint, the policy file and the logs. docs/runs.md gives their formats."""
