"""What the tabular and linear agents share: the two drivers, callbacks and saving."""
