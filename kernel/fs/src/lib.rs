//! The VFS, tmpfs, pipes, devices and readiness.
