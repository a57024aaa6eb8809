//! The progress bar. It is drawn only on a terminal, only once there is work to show, and leaves
//! nothing behind.

use std::cell::OnceCell;
use std::io::Read;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A step of unknown length has only its name.
const STEP: &str = "paracell: {wide_msg}";
const BAR: &str = "paracell: {msg} [{wide_bar}] {bytes}/{total_bytes}";

pub struct Progress {
    wanted: bool,
    bar: OnceCell<ProgressBar>,
}

impl Progress {
    pub fn new(wanted: bool) -> Self {
        Self {
            wanted,
            bar: OnceCell::new(),
        }
    }

    fn bar(&self) -> &ProgressBar {
        self.bar.get_or_init(|| {
            if !self.wanted {
                return ProgressBar::hidden();
            }
            let style = ProgressStyle::with_template(STEP).expect("the template is valid");
            let bar = ProgressBar::new(0).with_style(style);
            bar.with_finish(ProgressFinish::AndClear)
        })
    }

    /// So many bytes are to be read.
    pub fn start(&self, step: &str, total: u64) {
        let style = ProgressStyle::with_template(BAR).expect("the template is valid");
        self.bar().set_style(style.progress_chars("=> "));
        self.bar().set_message(step.to_owned());
        self.bar().update(|state| {
            state.set_pos(0);
            state.set_len(total);
        });
    }

    /// Names the step.
    pub fn say(&self, step: &str) {
        self.bar().set_message(step.to_owned());
        self.bar().force_draw();
    }

    pub fn count<R: Read>(&self, stream: R) -> impl Read + use<R> {
        self.bar().wrap_read(stream)
    }
}
