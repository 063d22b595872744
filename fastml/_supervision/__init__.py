"""What a fit is told, as a task that can split itself and score a metric."""
