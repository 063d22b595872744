"""What a learner may subclass besides `base`: a solver, sampling, scaling and the guards."""
