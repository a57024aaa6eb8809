//! A sandbox for untrusted Linux programs.
