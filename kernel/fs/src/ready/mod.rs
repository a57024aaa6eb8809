//! Waiting for files to become ready, and the files that exist only to be waited for.

mod epoll;
mod eventfd;
mod interest;
mod poller;
mod timerfd;

pub use epoll::Epoll;
pub use eventfd::EventFd;
pub(crate) use interest::Watchers;
pub use poller::Poller;
pub use timerfd::{TimerFd, TimerSetting, run_timers};
