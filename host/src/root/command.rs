//! What the cell runs, and how: the caller's choices over the image's, by the rules of `docker run`.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use paracell_image::ImageConfig;

use super::{DEFAULT_PATH, HOSTNAME};
use crate::config::{Config, Terminal};
use crate::error::{Error, Result, printable};

/// The program's name, and then its arguments.
pub fn arguments(config: &Config, image: &ImageConfig) -> Result<Vec<OsString>> {
    let words = |list: &[String]| list.iter().map(OsString::from).collect::<Vec<_>>();
    let (mut all, default) = match &config.entrypoint {
        Some(name) if name.is_empty() => (Vec::new(), Vec::new()),
        Some(name) => (vec![name.clone()], Vec::new()),
        None if image.entrypoint == [""] => (Vec::new(), words(&image.cmd)),
        None => (words(&image.entrypoint), words(&image.cmd)),
    };
    all.extend(config.program.clone().map_or(default, |name| vec![name]));
    all.extend(config.args.iter().cloned());
    if all.is_empty() {
        let why = "nothing to run: give a PROGRAM, as no image's command applies";
        return Err(Error::Config(why.into()));
    }
    all.iter().try_for_each(|word| without_nul(word))?;
    Ok(all)
}

/// Names and values. Of two with one name, the later stays.
pub fn environment<'a>(
    config: &'a Config,
    image: &'a ImageConfig,
    home: &'a str,
) -> Result<Vec<(&'a OsStr, &'a OsStr)>> {
    let defaults = [
        ("PATH", DEFAULT_PATH),
        ("HOSTNAME", HOSTNAME.trim()),
        ("HOME", home),
    ];
    let term = (config.terminal != Terminal::None).then_some(("TERM", "xterm"));
    let images = image.env.iter().filter_map(|text| text.split_once('='));
    let inherited = defaults.into_iter().chain(term).chain(images);
    let inherited = inherited.map(|(name, value)| (OsStr::new(name), OsStr::new(value)));
    let given = config.env.iter().map(|(name, value)| (&**name, &**value));

    let mut names = BTreeSet::new();
    let latest = inherited.chain(given).rev();
    let mut all: Vec<_> = latest.filter(|(name, _)| names.insert(*name)).collect();
    all.reverse();
    for (name, value) in &all {
        without_nul(name).and(without_nul(value))?;
    }
    Ok(all)
}

pub fn workdir(config: &Config, image: &ImageConfig) -> PathBuf {
    let images = || Path::new("/").join(&image.working_dir);
    config.workdir.clone().unwrap_or_else(images)
}

pub fn without_nul(text: &OsStr) -> Result<()> {
    if text.as_bytes().contains(&0) {
        let text = printable(text);
        let why = format!("an argument or variable has a NUL byte in it: '{text}'");
        return Err(Error::Config(why));
    }
    Ok(())
}
