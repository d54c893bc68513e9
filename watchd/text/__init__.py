"""Text: numbers and verdicts in words, patterns that match names, and cutting secrets out."""
