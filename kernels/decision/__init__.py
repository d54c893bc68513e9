"""Several questions about one prefix in MLX: a decoder, and answers that branch from its cache."""
