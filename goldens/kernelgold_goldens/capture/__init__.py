"""From one run of a model to a suite with a case for each module call."""
