"""The operators of a speculative-decoding drafter in Triton, their plain PyTorch forms, and the draft step."""
