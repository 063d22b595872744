"""The contrastive metric."""
