//! Tasks, processes, signals, futexes and timers.
//!
//! A [`Task`] is the state that only its own carrier touches, so it has no lock. What others need
//! to see is in its [`Thread`], and in the [`Process`] that its threads share. Nobody acts on
//! another task directly: they leave a note under a lock and interrupt it, and it does the rest in
//! [`Task::attend`].
//!
//! Locks are taken in this order: the tree of processes, a process's timers, its state, its signal
//! actions. A thread's attributes and tracer, a process's tie to its terminal and the queue of timers come
//! last. Futex shards nest only with each other, by index, and with a waiter's place.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod census;
mod clone;
pub mod credentials;
mod exec;
mod exit;
mod founding;
pub mod futex;
mod jobs;
mod limits;
mod namespaces;
mod oom;
pub mod pidfd;
mod process;
mod seccomp;
pub mod signal;
mod task;
mod terminal;
mod thread;
pub mod time;
pub mod trace;
mod tree;
mod wait;

pub use census::{Census, census, set_task_limit, task_limit};
pub use clone::CloneRequest;
pub use exec::Image;
pub use founding::{cell_root, found_cell};
pub use fs::Credentials;
pub use limits::{MOST_OPEN_FILES, default_memory_limits};
pub use namespaces::{AnyNamespace, Namespaces};
pub use oom::{oom_kills, oom_victim};
pub use process::{Process, Program, Usage};
#[cfg(feature = "seams")]
pub use seccomp::bpf::Program as SeccompProgram;
pub use signal::{forward_signal, forward_signal_to_all, forward_signal_to_group};
pub use task::{Departure, Loop, Settings, Task};
pub use terminal::{Control, Terminal};
pub use thread::{Name, Scheduling, Thread};
pub use time::fire_timers;
pub use tree::{
    FIRST_PID, PID_MAX, find_process, find_thread, for_each_thread, next_process, task_count,
};
pub use wait::{Children, Report};
