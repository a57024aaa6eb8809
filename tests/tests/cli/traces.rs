//! `--memory-trace`.

use std::fs;
use std::path::Path;

use paracell_tests::{Run, eventually, guest, scratch};

use crate::{assert_fails, assert_prints, command, shell, write};

const MIB: f64 = 1048576.0;

fn traced(run: Run, path: &Path) -> Run {
    run.options(["--memory-trace".as_ref(), path])
}

/// The whole rows so far.
fn rows(path: &Path) -> Vec<Vec<f64>> {
    let text = fs::read_to_string(path).unwrap();
    let mut lines = text
        .split_inclusive('\n')
        .filter_map(|line| line.strip_suffix('\n'));
    assert_eq!(
        lines.next(),
        Some("seconds,used_bytes,held_bytes,frame_bytes,version")
    );
    lines
        .map(|line| line.split(',').map(|it| it.parse().unwrap()).collect())
        .collect()
}

#[test]
fn a_csv_shows_a_burst_as_it_happens() {
    let folder = scratch();
    let path = write(folder.path(), "trace.csv", 0o644, "old\n".repeat(100_000));
    let script = "head -c 67108864 /dev/zero >/tmp/a; echo; read _; rm /tmp/a; read _; exit 3";
    let mut cell = traced(shell(script), &path).piped().spawn();
    cell.read_line();
    let last = |column: usize| rows(&path).last().map_or(f64::NAN, |row| row[column] / MIB);
    eventually("the peak", || {
        (1..4).all(|column| (64.0..80.0).contains(&last(column)))
    });
    cell.send("\n");
    eventually("the fall", || (1..4).all(|column| last(column) < 12.0));
    cell.wait().expect_status(3);
    let rows = rows(&path);
    assert!(
        rows.is_sorted_by_key(|row| row[0])
            && rows.iter().all(|row| row[2] > row[3] && row[4] == 1.0)
    );
}

#[test]
fn a_plot_is_drawn_however_the_cell_ends() {
    let folder = scratch();
    for (name, script, status) in [("a.svg", "true", 0), ("B.SVG", "sleep 99", 124)] {
        let path = folder.path().join(name);
        let limit = if status == 0 {
            "--timeout=0"
        } else {
            "--timeout=0.2"
        };
        traced(shell(script), &path)
            .options([limit])
            .output()
            .expect_status(status);
        let svg = fs::read_to_string(path).unwrap();
        assert!(
            svg.starts_with("<svg ") && svg.ends_with("</svg>\n"),
            "{svg}"
        );
        assert!(
            svg.contains("held by the host") && !svg.contains(r#"points="""#),
            "{svg}"
        );
    }
}

#[test]
fn nothing_precious_is_overwritten() {
    let folder = scratch();
    let program = write(
        folder.path(),
        "true",
        0o755,
        fs::read(guest::busybox()).unwrap(),
    );
    let run = || command(["run", "-q", "--memory-trace"]);
    assert_fails(
        run().args([&program, &program]),
        125,
        "--memory-trace would overwrite",
    );
    let kept = write(folder.path(), "kept", 0o644, "kept");
    assert_fails(
        run().args([&*kept, "--stats".as_ref(), &kept, &program]),
        125,
        "the same file",
    );
    assert_eq!(fs::read_to_string(kept).unwrap(), "kept");
    assert_prints(
        run()
            .args(["/dev/null", "--stats=/dev/null"])
            .args([&program]),
        "",
    );
}
