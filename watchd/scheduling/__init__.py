"""The queue of requests, and the schedules that fill it."""
