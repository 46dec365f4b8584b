"""What to make of the log of observe mode: rules that allow it, and what other rules would deny."""
