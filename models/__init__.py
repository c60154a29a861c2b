"""Model families behind one protocol, and the runner that makes their out-of-fold predictions."""
