"""The default learner: its candidates, and the choice among them."""
