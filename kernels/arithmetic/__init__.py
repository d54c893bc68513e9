"""A character-level transformer in JAX that does arithmetic: the model, ways to decode with it, and their costs."""
