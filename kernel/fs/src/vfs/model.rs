//! Path resolution, tested against a model.
