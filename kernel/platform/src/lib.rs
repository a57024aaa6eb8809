//! Spaces, carriers, clocks and locks: all that the guest kernel asks of its host.
