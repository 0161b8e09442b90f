"""Networks, normalisers, and the translation between Gymnasium spaces and arrays."""
