//! What a run did and found, from the manager's log and crashes and from the cells' own log.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

fn text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// The word after the last `label`.
fn last<'a>(log: &'a str, label: &str) -> Option<&'a str> {
    log.rsplit_once(label)?.1.split_whitespace().next()
}

/// Prints it, and fails if anything was found.
pub fn report(work: &Path) -> Result<()> {
    let (manager, cells) = (
        text(&work.join("manager.log"))?,
        text(&work.join("cells.log"))?,
    );
    for (what, label) in [
        ("executions", "exec total="),
        ("programs in the corpus", "corpus="),
        ("descriptions enabled", "syscalls                : "),
    ] {
        let figure = last(&manager, label).context("nothing was executed: see manager.log")?;
        println!("{what}: {figure}");
    }
    let mut found = Vec::new();
    for crash in fs::read_dir(work.join("crashes"))? {
        let crash = crash?.path();
        let title = text(&crash.join("description"))?;
        found.push(format!("{}\n    {}", title.trim(), crash.display()));
    }
    // The last audit comes after the manager has stopped listening.
    let (_, end) = cells.rsplit_once("audit before").unwrap_or_default();
    found.extend(end.find("panic:").map(|at| end[at..].to_owned()));
    match end.split_once("audit after") {
        Some((before, after)) => {
            for label in ["used_bytes", "heap_bytes", "objects"] {
                let [before, after] = [before, after].map(|it| last(it, label).unwrap_or("?"));
                println!("{label} of the last cell: {before} before, {after} after");
            }
        }
        None => found.push("the last cell was not audited: see cells.log".into()),
    }
    found.iter().for_each(|it| println!("found: {it}"));
    ensure!(found.is_empty(), "the run found {} faults", found.len());
    Ok(())
}
