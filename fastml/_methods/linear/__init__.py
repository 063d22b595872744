"""What the learners of one linear map share."""
