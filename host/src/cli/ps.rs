//! `paracell ps`.

use std::time::{Duration, UNIX_EPOCH};

use paracell::Error;
use paracell::commands::table;
use paracell::registry::{self, Detail, Listed, Phase};
use serde_json::{Value, json};

use super::text::{age, print};

/// The version of the format of `--json`, here and for `paracell stats`.
const VERSION: u32 = 1;
/// How many characters of a command the table shows.
const COMMAND_WIDTH: usize = 60;

#[derive(clap::Args)]
pub struct Args {
    /// Print only their names
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
    /// Print a JSON object for each, one to a line
    #[arg(long)]
    json: bool,
    /// Show commands in full
    #[arg(long)]
    no_trunc: bool,
    /// Accepted as in `docker ps`; no cell is kept once it has ended
    #[arg(short, long = "all")]
    _all: bool,
}

pub fn main(args: &Args) -> Result<u8, Error> {
    let cells = registry::list(Detail::Description)?;
    let lines = |line: fn(&Listed) -> String| cells.iter().map(|it| line(it) + "\n").collect();
    Ok(print(&if args.quiet {
        lines(|cell| cell.name.clone())
    } else if args.json {
        lines(|cell| object(cell, &cell.description).to_string())
    } else {
        let head = ["NAME", "PID", "STARTED", "ROOT", "COMMAND"];
        table(head, cells.iter().map(|cell| row(cell, args.no_trunc)))
    }))
}

/// The keys that every line of JSON has, and those of `more`.
pub fn object(cell: &Listed, more: &impl serde::Serialize) -> Value {
    let mut object = json!({
        "version": VERSION,
        "name": cell.name,
        "pid": cell.pid,
        "answers": cell.description.is_some(),
    });
    if let Value::Object(more) = json!(more) {
        more.into_iter()
            .for_each(|(key, value)| object[key] = value);
    }
    object
}

fn row(cell: &Listed, is_whole: bool) -> [String; 5] {
    let (name, pid) = (
        cell.name.clone(),
        cell.pid.map_or("-".into(), |it| it.to_string()),
    );
    let Some(description) = &cell.description else {
        return [
            name,
            pid,
            "-".into(),
            "-".into(),
            "(its monitor doesn't answer)".into(),
        ];
    };
    let mut command = description.command.join(" ");
    if !is_whole && command.chars().count() > COMMAND_WIDTH {
        command = command
            .chars()
            .take(COMMAND_WIDTH - 1)
            .chain(['…'])
            .collect();
    }
    let started = UNIX_EPOCH.checked_add(Duration::from_secs(description.started));
    let root = description.root.clone().unwrap_or("host".into());
    let note = if description.phase == Phase::Paused {
        " (paused)"
    } else {
        ""
    };
    [
        name,
        pid,
        started.map_or("-".into(), age) + note,
        root,
        command,
    ]
}
