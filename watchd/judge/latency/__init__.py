"""Verdicts on times and figures, and the statistics behind them."""
