"""What the learners of similarities to anchors share."""
