"""From findings to messages: who hears of what, delivery, and triage."""
