"""Files: the run folder, the checkpoint, the policy file and the logs. docs/files.md gives their formats."""
