"""The three indexes, and what they share: their rows, recall tuning and storage."""
