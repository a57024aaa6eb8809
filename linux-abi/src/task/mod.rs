//! Processes, signals, futexes and limits.
