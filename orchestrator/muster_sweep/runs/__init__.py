"""A whole sweep: its plan, its workers, its store and its reports."""
