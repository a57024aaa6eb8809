//! The guest's virtio drivers.
