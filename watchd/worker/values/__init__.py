"""Inputs and outputs as bits: naming their parts, hashing them, and copying them."""
