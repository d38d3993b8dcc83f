"""One folder for each feature, with its settings, pure decisions, controller and reports."""
