//! Tasks, processes, signals, futexes, timers and execve.
