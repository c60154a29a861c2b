"""The blocks that ship with oofstack. Each is usable by name, with parameters."""
