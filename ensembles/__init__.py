"""The diversity check, blends, stacks and decision rules."""
