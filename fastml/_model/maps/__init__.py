"""Fitted maps: what a fit returns, and all that a model stores."""
