//! The monitor's side of the virtio device: the standard streams, the control streams, and errands.
//!
//! Each standard stream has a thread, since its host descriptor may block, and sleeps on its
//! doorbell when there is nothing to do. The control streams are served from the main loop.

pub mod control;
pub mod errands;
pub mod queue;
pub mod stdio;
pub mod terminal;
