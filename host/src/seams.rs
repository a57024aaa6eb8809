//! The ways in for the targets of `tests/fuzz`: the parts that read what a guest or a user has
//! written, without the cell around them. It is no part of the library's interface.

pub use crate::devices::control::Control;
pub use crate::devices::errands::Errands;
pub use crate::devices::queue::{Buffer, Queue};
pub use crate::devices::stdio::Streams;
pub use crate::exec::follow_news;
pub use crate::image::Image;
pub use crate::kvm::Runner;
pub use crate::memory::Memory;
pub use crate::net::{Link, NameServer, raise_loopback};
pub use crate::oci::seam::Reader;
pub use crate::outcome::{interpret, unimplemented};
pub use crate::panic::report as panic_report;
pub use crate::process::reports::Reports;
pub use crate::program::contents::{Contents, inspect};
pub use crate::registry::seam::{echo_reply, echo_request};
pub use crate::root::user::User;
pub use crate::root::view::View;
pub use crate::share::{FileServer, Kind, Share, send_file};
pub use crate::warden::victims;

/// The built-in kernel's file.
pub fn kernel() -> &'static [u8] {
    &crate::image::EMBEDDED.0
}
