//! The guest kernel's image: boot and wiring.
