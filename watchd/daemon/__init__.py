"""The daemon, and what `watchd status` says of it."""
