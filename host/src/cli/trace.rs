//! `--memory-trace`: what the guest uses and what the host holds, over time.

use std::sync::mpsc;
use std::time::Duration;

use paracell::{Cell, Error, Usage};
use plot::{Plot, Series};

use super::output::Output;

const PERIOD: Duration = Duration::from_millis(10);
/// The version of the CSV, which each row states.
const VERSION: u32 = 1;
const HEAD: &str = "seconds,used_bytes,held_bytes,frame_bytes,version\n";

/// A trace that is being recorded.
pub struct Trace(mpsc::Receiver<Recording>);

/// Hands the recording back when the cell has finished with it.
struct Recorder(Option<Recording>, mpsc::Sender<Recording>);

struct Recording {
    output: Output,
    format: Format,
    failure: Option<Error>,
}

enum Format {
    /// Rows go out as they come. Of a stretch in which nothing changes, only the ends do.
    Csv {
        last: Option<[u64; 3]>,
        unwritten: String,
    },
    Svg([Series; 2]),
}

impl Trace {
    pub fn start(cell: &mut Cell, mut output: Output) -> Result<Self, Error> {
        let extension = output.path().extension();
        let format = if extension.is_some_and(|it| it.eq_ignore_ascii_case("svg")) {
            Format::Svg(["in use by the guest", "held by the host"].map(Series::new))
        } else {
            output.write(HEAD)?;
            Format::Csv {
                last: None,
                unwritten: String::new(),
            }
        };
        let (sender, receiver) = mpsc::channel();
        let mut recorder = Recorder(
            Some(Recording {
                output,
                format,
                failure: None,
            }),
            sender,
        );
        cell.observe(PERIOD, move |usage| recorder.add(usage));
        Ok(Self(receiver))
    }

    /// Writes the rest, once the cell has run.
    pub fn finish(self) -> Result<(), Error> {
        let stalled = |_| Error::Config("the reader of --memory-trace has stalled".into());
        let Recording {
            mut output,
            format,
            failure,
        } = self.0.try_recv().map_err(stalled)?;
        failure.map_or(Ok(()), Err)?;
        output.write(&match format {
            Format::Csv { unwritten, .. } => unwritten,
            Format::Svg(series) => Plot {
                title: "The cell's memory".into(),
                series: series.into(),
            }
            .to_string(),
        })
    }
}

impl Recorder {
    fn add(&mut self, usage: &Usage) {
        let Some(recording) = self.0.as_mut().filter(|it| it.failure.is_none()) else {
            return;
        };
        let seconds = Duration::from_nanos(usage.uptime_ns).as_secs_f64();
        let amounts @ [used, held, frames] =
            [usage.used_bytes, usage.held_bytes, usage.frame_bytes];
        match &mut recording.format {
            Format::Svg(series) => series
                .iter_mut()
                .zip(amounts)
                .for_each(|(it, bytes)| it.push(seconds, bytes)),
            Format::Csv { last, unwritten } => {
                let row = format!("{seconds:.3},{used},{held},{frames},{VERSION}\n");
                match last.replace(amounts) == Some(amounts) {
                    true => *unwritten = row,
                    false => {
                        recording.failure = recording
                            .output
                            .write(&(std::mem::take(unwritten) + &row))
                            .err()
                    }
                }
            }
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if let Some(recording) = self.0.take() {
            _ = self.1.send(recording);
        }
    }
}
