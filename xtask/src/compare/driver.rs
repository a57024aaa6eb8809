//! The part that runs inside the lab. It starts each guest once, and takes it through the job and the rows.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Choice;
use super::counters::Counters;
use super::plan::{self, Guest, Host, JOB, NOTHING, ROWS, Row, SPIN};
use super::record::{Count, Record, Rest};
use super::running::{Running, Stall};
use crate::lab;

/// The interval between samples of memory.
pub const PERIOD: Duration = Duration::from_millis(250);
/// How long a new guest is left alone before it counts as idle. Free page reporting starts after 2 s.
pub const IDLE: Duration = Duration::from_secs(6);
/// Long enough for a guest that has said that it pauses to do so, and for a cell to unbind its spare frames.
const SETTLING: Duration = Duration::from_millis(250);
/// Linux now and then stalls in the lab, and is then started afresh. A cell gets no second chance.
const RESTARTS: usize = 2;

pub fn run(host: Host, choice: &Choice) -> Result<()> {
    let records = choice.guests_on(host).map(|it| attempt(host, it, choice));
    let json = serde_json::to_vec(&Vec::from_iter(records))?;
    Ok(fs::write(lab::bare::RESULTS, json)?)
}

fn attempt(host: Host, guest: Guest, choice: &Choice) -> Record {
    let mut stalls = Vec::new();
    loop {
        let mut record = Record::new(host, guest);
        if let Err(error) = measure(&mut record, choice) {
            let text = format!("{error:#}");
            eprintln!("compare: {}: {text}", guest.title());
            if error.is::<Stall>() && guest.kernel().is_some() && stalls.len() < RESTARTS {
                stalls.push(text);
                continue;
            }
            record.error = Some(text);
        }
        return Record { stalls, ..record };
    }
}

fn measure(record: &mut Record, choice: &Choice) -> Result<()> {
    let (host, guest, began) = (record.host, record.guest, Instant::now());
    let announce = |what: &str| announce(host, guest, what, began);
    announce("start");
    let mut running = Running::start(guest)?;
    running.next_pause().context("at its start")?;
    sleep(IDLE);
    record.idle = Some(running.held()?);

    record.background.nothing = count(&mut running, &NOTHING)?.counters;
    record.background.spin = count(&mut running, &SPIN)?.counters;
    if choice.has_row(JOB) {
        announce(JOB);
        follow_job(&mut running, record).context("in the job")?;
    }
    for row in ROWS.iter().filter(|it| choice.has_row(it.name)) {
        announce(row.name);
        let count = count(&mut running, row)?;
        record.rows.insert(row.name.into(), count);
    }
    announce("end");
    running.finish()
}

fn announce(host: Host, guest: Guest, what: &str, began: Instant) {
    let (host, guest) = (host.kernel().name(), guest.title());
    let seconds = began.elapsed().as_secs();
    eprintln!("compare: {host} host, {guest}, {seconds} s: {what}");
}

fn settled_counters() -> Result<Counters> {
    sleep(SETTLING);
    Counters::read()
}

fn count(running: &mut Running, row: &Row) -> Result<Count> {
    step_through(running, row).with_context(|| format!("in {}", row.name))
}

fn step_through(running: &mut Running, row: &Row) -> Result<Count> {
    running.tell(&format!("{} {}", row.name, row.turns))?;
    running.tell("")?;
    let before = settled_counters()?;
    let operations = running.tell("")?;
    let counters = settled_counters()?.since(&before);
    running.tell("")?;
    Ok(Count {
        operations,
        counters,
    })
}

fn follow_job(running: &mut Running, record: &mut Record) -> Result<()> {
    let before = settled_counters()?;
    let mut data = running.tell(&format!("{JOB} 1"))?;
    for (step, seconds) in plan::steps() {
        let samples = Duration::from_secs(seconds.into()).div_duration_f64(PERIOD) as u32;
        let sample = |_| {
            sleep(PERIOD);
            running.held()
        };
        record.steps.push(Rest {
            step: step.into(),
            data,
            held: (0..samples).map(sample).collect::<Result<_>>()?,
        });
        data = running.tell("")?;
    }
    let count = Count {
        operations: 1,
        counters: settled_counters()?.since(&before),
    };
    record.rows.insert(JOB.into(), count);
    Ok(())
}
