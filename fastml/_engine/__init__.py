"""The methods, as plain Python on checked arrays. Nothing here imports scikit-learn."""
