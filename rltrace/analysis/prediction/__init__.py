"""What other settings would gain, from a model of the schedule fed with measured costs."""
