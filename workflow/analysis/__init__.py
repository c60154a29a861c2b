"""Where the remaining error is. Each analysis returns data, which the report renders."""
