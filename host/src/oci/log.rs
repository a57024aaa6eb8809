//! Errors and warnings, where an engine looks for them.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::error::{describe, printable};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Add warnings and errors to this file [default: standard error]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// How they are written there
    #[arg(long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    log_format: String,
    /// Log each command line too
    #[arg(long)]
    debug: bool,
}

#[derive(Default)]
pub struct Log {
    file: Option<File>,
    is_json: bool,
}

impl Log {
    /// If the file can't be opened, that is the first warning.
    pub fn open(args: &Args) -> Self {
        let (file, is_json) = (None, args.log_format == "json");
        let mut log = Self { file, is_json };
        if let Some(path) = &args.log {
            match File::options()
                .append(true)
                .create(true)
                .mode(0o644)
                .open(path)
            {
                Ok(file) => log.file = Some(file),
                Err(error) => log.warn(
                    "--log",
                    format_args!("{}: {}", printable(path), describe(&error)),
                ),
            }
        }
        if args.debug {
            log.write(
                "debug",
                &Vec::from_iter(std::env::args_os().map(printable)).join(" "),
            );
        }
        log
    }

    /// Says what becomes of a setting that can't be honoured.
    pub fn warn(&self, field: impl Display, what: impl Display) {
        self.write("warning", &format!("{field}: {what}"));
    }

    /// Says something that isn't worth mixing with the container's errors.
    pub fn note(&self, what: &str) {
        if self.file.is_some() {
            self.write("info", what);
        }
    }

    /// It goes to standard error too.
    pub fn error(&self, error: &impl Display) {
        self.write("error", &error.to_string());
        if self.file.is_some() {
            _ = io::stderr().write_all(format!("paracell-oci: {error}\n").as_bytes());
        }
    }

    fn write(&self, level: &str, message: &str) {
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let line = match (self.is_json, &self.file) {
            (true, _) => {
                serde_json::json!({"level": level, "msg": message, "time": time}).to_string()
            }
            (false, Some(_)) => format!("time={time:?} level={level} msg={message:?}"),
            (false, None) if level == "error" => format!("paracell-oci: {message}"),
            (false, None) => format!("paracell-oci: {level}: {message}"),
        } + "\n";
        _ = match self.file.as_ref() {
            Some(mut file) => file.write_all(line.as_bytes()),
            None => io::stderr().write_all(line.as_bytes()),
        };
    }
}
