"""Who runs what, and when: taking messages in, starting turns, and recovering them."""
