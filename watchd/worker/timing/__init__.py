"""What it takes to time a call: clocks, warm-up, cold caches and waiting for devices."""
