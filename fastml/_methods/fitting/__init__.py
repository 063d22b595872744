"""The one fit of every named learner: scaling, sampling, the guard, and the record."""
