"""`PairClassifier`: a learner, and a threshold on its distance."""
