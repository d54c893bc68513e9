"""Steps in history, and which of them are news."""
