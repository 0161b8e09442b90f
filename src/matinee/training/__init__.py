"""Making a run: its record in job.py, its loop in loop.py, and the trainers that collect and learn."""
