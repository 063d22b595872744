"""Every choice that is made on held-out rows: the splits, the paired test and the selector."""
