//! A guest that runs in the lab, with its VMM or its monitor, in a cgroup of its own.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result, bail, ensure};

use super::counters::Counters;
use super::plan::{Guest, MEMORY_MIB};

/// A cell doesn't refuse `scatter`'s GiB either. Free pages are reported from 2 MiB up, as by a
/// distribution's kernel, which has huge pages.
const CMDLINE: &str = "quiet sysctl.vm.overcommit_memory=1 \
    page_reporting.page_reporting_order=9 rdinit=/compare -- --init";

/// A guest has stalled if it says nothing for twice this long, and takes few page faults in the second half.
const PATIENCE: Duration = Duration::from_secs(20);
const FEWEST_FAULTS: f64 = 100.0;

/// That error, with what KVM counted meanwhile.
#[derive(Debug)]
pub struct Stall(Counters);

impl fmt::Display for Stall {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (exits, interrupts) = (self.0.get("exits"), self.0.get("irq_injections"));
        write!(
            out,
            "it stalled, with {exits} exits and {interrupts} interrupts in {PATIENCE:?}"
        )
    }
}

pub struct Running {
    child: Child,
    output: Receiver<String>,
    cgroup: PathBuf,
}

fn command_line(guest: Guest) -> Vec<String> {
    let option = match guest {
        Guest::Cell | Guest::Linux => "",
        Guest::CellMpk => "--isolation mpk",
        Guest::PagerLinux => "--pager",
        Guest::ReportingLinux => "--balloon",
    };
    let text = match guest.kernel().map(|it| it.name()) {
        None => format!(
            "paracell run --platform kvm --cpus 1 --memory {MEMORY_MIB}m --cgroup none {option} /share/compare"
        ),
        Some(kernel) => format!(
            "linux-vm --kernel /share/{kernel} --initrd /share/initrd --memory {MEMORY_MIB} {option} --cmdline"
        ),
    };
    let cmdline = guest.kernel().map(|_| CMDLINE);
    let words = text.split_whitespace().chain(cmdline);
    words.map(String::from).collect()
}

impl Running {
    pub fn start(guest: Guest) -> Result<Self> {
        let cgroup = tempfile::TempDir::with_prefix_in("guest-", "/sys/fs/cgroup")?.keep();
        let mut command = Command::new("sh");
        command.args(["-c", r#"echo $$ >"$0/cgroup.procs" && exec "$@""#]);
        command.arg(&cgroup).args(command_line(guest));
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = piped.spawn().context("cannot start a shell")?;
        let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let (sender, output) = mpsc::channel();
        thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .try_for_each(|it| sender.send(it))
        });
        Ok(Self {
            child,
            output,
            cgroup,
        })
    }

    fn next_line(&self) -> Result<Option<String>> {
        let mut before = None;
        loop {
            match self.output.recv_timeout(PATIENCE) {
                Err(RecvTimeoutError::Timeout) => {}
                line => return Ok(line.ok()),
            }
            let now = Counters::read()?;
            if let Some(before) = before.replace(now.clone()) {
                let lately = now.since(&before);
                ensure!(lately.get("pf_taken") >= FEWEST_FAULTS, Stall(lately));
            }
        }
    }

    /// Waits for the program to pause, and returns the number that it reports. Any other line is shown.
    pub fn next_pause(&mut self) -> Result<u64> {
        while let Some(line) = self.next_line()? {
            match line.trim_end().strip_prefix("paused ") {
                Some(number) => return Ok(number.parse()?),
                None => eprintln!("{line}"),
            }
        }
        bail!("it ended before its work was done")
    }

    /// Ends a pause with this line, and waits for the next.
    pub fn tell(&mut self, line: &str) -> Result<u64> {
        self.send(line)?;
        self.next_pause()
    }

    fn send(&mut self, line: &str) -> Result<()> {
        let input = self.child.stdin.as_mut().expect("it is piped");
        Ok(input.write_all(format!("{line}\n").as_bytes())?)
    }

    /// All that the host has charged to it, shadow page tables included.
    pub fn held(&self) -> Result<u64> {
        let text = fs::read_to_string(self.cgroup.join("memory.current"))?;
        Ok(text.trim().parse()?)
    }

    pub fn finish(mut self) -> Result<()> {
        self.send("")?;
        while self.next_line()?.is_some() {}
        let status = self.child.wait()?;
        ensure!(status.success(), "it ended with {status}");
        Ok(())
    }
}

impl Drop for Running {
    /// Nothing of it may be left, to be counted with the next.
    fn drop(&mut self) {
        _ = fs::write(self.cgroup.join("cgroup.kill"), "1");
        _ = self.child.wait();
        while fs::remove_dir(&self.cgroup).is_err() && self.cgroup.exists() {
            thread::sleep(Duration::from_millis(100));
        }
    }
}
