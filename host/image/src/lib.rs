//! Container images: read from a directory, an archive or a registry, verified by digest, and
//! unpacked once into a [`Cache`].
//!
//! An image is as untrusted as the programs in it. So its unpacked tree has only the user's own
//! plain files, directories and symbolic links, and a table beside it, [`Owners`], says what each
//! really is.
//!
//! ```no_run
//! use paracell_image::{Cache, Options};
//!
//! let image = Cache::from_env()?.get("./alpine.tar".as_ref(), Options::default())?;
//! println!("{} runs {:?}", image.root().display(), image.config().cmd);
//! # Ok::<(), paracell_image::Error>(())
//! ```

#![forbid(unsafe_code)]

mod archive;
mod cache;
mod compression;
mod config;
mod digest;
mod error;
mod json;
mod name;
mod owners;
mod progress;
mod reference;
mod source;
mod unpack;

pub use cache::{Cache, Image, Listed, Options, Pull, Removed};
pub use config::ImageConfig;
pub use digest::Digest;
pub use error::{Error, Result};
pub use owners::{Attributes, Key, Owners};
