"""Arrays: their checks and scaling, their axes, exact searches, losses and solvers."""
