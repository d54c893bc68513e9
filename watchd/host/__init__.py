"""The machine that this process runs on: its hardware, interpreters, processes and locks."""
