//! The gate between an application and the guest kernel.
