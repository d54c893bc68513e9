"""Training attention for a vision-language-action model: a prefix, then chunks of action tokens."""
