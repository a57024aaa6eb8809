//! `paracell snapshot` and `paracell restore`. The library's tests are in `host/tests`.

mod damage;
mod kept;
mod programs;
mod world;

use std::ffi::OsStr;

use paracell_tests::{Run, Running, guest, paracell, scratch};
use tempfile::TempDir;

/// A folder with the names of a test's cells, and its files. `@` in a command stands for its path.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(scratch());
        std::fs::create_dir(home.path("names")).unwrap();
        std::fs::set_permissions(
            home.path("names"),
            std::os::unix::fs::PermissionsExt::from_mode(0o700),
        )
        .unwrap();
        home
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.0.path().display())
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    fn command(&self, line: &str) -> Run {
        let words = line
            .split_whitespace()
            .map(|it| it.replace('@', &self.path("")));
        let run = Run::native(paracell())
            .args(words)
            .env("PARACELL_QUIET", "1");
        run.env("HOME", &self.path(""))
            .names_in(self.path("names").as_ref())
    }

    /// Starts a cell named `c`.
    fn start(&self, options: &str, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Running {
        self.command(&format!("run --name c {options}"))
            .args(words)
            .piped()
            .spawn()
    }

    /// The same for a script, which says `ready` between its two parts, and there waits for a line.
    fn shell(&self, options: &str, before: &str, after: &str) -> Running {
        let script = format!("{before}\necho ready; read line\n{after}");
        let mut cell = self.start(options, [&*busybox(), "sh", "-c", &script]);
        assert_eq!(cell.read_line().trim_end(), "ready");
        cell
    }

    /// Saves `c` as `@s`.
    fn save(&self) {
        assert_eq!(
            self.command("snapshot c -o @s").output().success().stdout,
            ""
        );
    }

    /// A copy of `@s`, which gets a line of input.
    fn restore(&self, options: &str) -> Run {
        self.command(&format!("restore @s {options}")).stdin("go\n")
    }
}

fn busybox() -> String {
    guest::busybox().display().to_string()
}

/// Sends a line, and returns the one that answers it.
fn ask(cell: &mut Running, line: &str) -> String {
    cell.send(&format!("{line}\n"));
    cell.read_line().trim_end().into()
}

#[track_caller]
fn assert_prints(run: Run, expected: &str) {
    let outcome = run.output().success();
    assert_eq!((&*outcome.stdout, &*outcome.stderr), (expected, ""));
}

/// Asserts that all there is on stderr is one line, which names the cause.
#[track_caller]
fn assert_fails(run: Run, cause: &str) {
    let outcome = run.output().expect_status(125);
    let line = outcome.stderr.strip_suffix('\n').unwrap_or_default();
    let is_plain = line.starts_with("paracell: ") && !line.contains(char::is_control);
    assert!(is_plain && line.contains(cause), "no {cause:?}: {outcome}");
}
