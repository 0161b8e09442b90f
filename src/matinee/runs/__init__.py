"""What a run leaves behind: its result, its folder, its policy file, and what it shows."""
