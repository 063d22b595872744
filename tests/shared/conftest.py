from inspect import signature

from catalogue import each, takes

learner = each()
learner_or_default = each(default=True)
iterative = each(takes("max_iter"))
with_targets = each(takes("n_neighbors"))
transformer = each(lambda learner: hasattr(learner, "transform"))
weighted = each(lambda learner: "sample_weight" in signature(learner.fit).parameters)
