"""oofstack."""
