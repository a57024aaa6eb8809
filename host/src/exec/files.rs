//! Reading and writing a running cell's files, as its root.

use std::io;
use std::path::Path;

use hypercall::device::Report;
use hypercall::errand::{CHUNK, News, Order, WINDOW};

use crate::error::{Context, Error, Result, printable};
use crate::registry::Remote;
use crate::root::bytes;
use crate::root::command::without_nul;

/// How an errand for a file has ended.
fn outcome(report: Report) -> io::Result<()> {
    match report {
        Report::Exited(0) => Ok(()),
        Report::BootFailed(errno) => Err(io::Error::from_raw_os_error(errno.into())),
        _ => Err(io::Error::other("the cell's kernel gave up")),
    }
}

impl Remote {
    /// The bytes of a regular file in it, unless there are more than `most`. A relative path starts at `/`.
    pub fn read_file(&self, path: impl AsRef<Path>, most: u64) -> Result<Vec<u8>> {
        let (path, mut contents) = (path.as_ref(), Vec::new());
        without_nul(path.as_os_str())?;
        let (link, shown) = (self.link("read a file of")?, printable(path));
        let action = format!("read the cell's {shown}");
        link.send(&Order::Fetch(bytes(path)));
        while contents.len() as u64 <= most {
            match link.receive().context(&action)? {
                News::Output(chunk) => {
                    contents.extend(chunk);
                    link.send(&Order::Taken);
                }
                News::Ended(report) => return outcome(report).context(action).and(Ok(contents)),
                _ => {}
            }
        }
        let most = match most.is_multiple_of(1 << 20) {
            true => format!("{} MiB", most >> 20),
            false => format!("{most} bytes"),
        };
        Err(Error::Config(format!(
            "the cell's {shown} is larger than {most}"
        )))
    }

    /// Makes or overwrites a regular file in it. A new one has mode 0644, and belongs to the cell's user.
    pub fn write_file(&self, path: impl AsRef<Path>, contents: &[u8]) -> Result<()> {
        let (path, launch) = (path.as_ref(), self.first_launch()?);
        without_nul(path.as_os_str())?;
        let link = self.link("write a file of")?;
        link.send(&Order::Store {
            path: bytes(path),
            owner: (launch.uid, launch.gid),
        });
        let chunks = contents.chunks(CHUNK).map(|it| Order::Input(it.into()));
        let (mut orders, mut credit) = (chunks.chain([Order::InputEnded]), WINDOW);
        let mut write = || loop {
            orders
                .by_ref()
                .take(std::mem::take(&mut credit))
                .for_each(|it| link.send(&it));
            match link.receive()? {
                News::Taken => credit = 1,
                News::Ended(report) => return outcome(report),
                _ => {}
            }
        };
        write().context(format_args!("write the cell's {}", printable(path)))
    }
}
