"""Changes to users and rules files that leave the rest of each file as it was typed."""
