//! Tests that run real programs through the paracell command.
