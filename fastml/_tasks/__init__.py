"""What a fit is told about its rows, and how held-out rows judge a metric by it."""
