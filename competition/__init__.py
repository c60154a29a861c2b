"""The contest: settings, tables, truth, folds, metrics and submissions; the store and the executor."""
