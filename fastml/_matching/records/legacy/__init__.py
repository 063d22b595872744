"""The probabilities of matchers that earlier releases saved, which knew pairs and not things."""
