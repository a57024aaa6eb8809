//! The virtio transport and the messages of the control stream.
