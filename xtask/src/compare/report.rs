//! The records as Markdown and as a plot.

use plot::{Plot, Series};

use super::counters::{Counters, PAGER};
use super::driver::{IDLE, PERIOD};
use super::plan::{Guest, Host, JOB, ROUND, ROWS};
use super::record::{Record, Rest};
use super::stage::Image;

/// Markdown, line by line.
#[derive(Default)]
struct Page(Vec<String>);

impl Page {
    fn table(&mut self, title: &str, headings: impl IntoIterator<Item = impl Into<String>>) {
        let headings = Vec::from_iter(headings.into_iter().map(Into::into));
        let rule = format!("|{}", "---|".repeat(headings.len()));
        self.0.push(format!("\n### {title}\n"));
        self.0.push(format!("| {} |", headings.join(" | ")));
        self.0.push(rule);
    }

    /// A line that would have no figure is left out.
    fn line(&mut self, title: &str, cells: impl IntoIterator<Item = Option<String>>) {
        let cells = Vec::from_iter(cells.into_iter().map(Option::unwrap_or_default));
        if cells.iter().any(|it| !it.is_empty()) {
            self.0.push(format!("| {title} | {} |", cells.join(" | ")));
        }
    }
}

pub fn markdown(records: &[Record], images: &[Image]) -> String {
    let mut page = Page::default();
    let hosts = || records.chunk_by(|a, b| a.host == b.host);
    hosts().for_each(|records| exits(&mut page, records));
    hypercalls(&mut page, records);
    hosts().for_each(|records| memory(&mut page, records));
    let headings = [
        "",
        "code and data",
        "compressed",
        "the program that runs it",
    ];
    page.table("Images, in MiB", headings);
    for image in images {
        let sizes = [image.loaded, image.compressed, image.runner];
        page.line(image.guest.title(), sizes.map(|it| Some(mib(it))));
    }
    for record in records {
        let (guest, host) = (record.guest.title(), record.host.kernel().name());
        let note = |stall| format!("\nOn the {host} host, {guest} was started again: {stall}.");
        page.0.extend(record.stalls.iter().map(note));
    }
    page.0.join("\n")
}

fn titles() -> impl Iterator<Item = (&'static str, &'static str)> {
    let rows = ROWS.iter().map(|it| (it.name, it.title));
    rows.chain([(JOB, "the whole bursty job")])
}

fn guests(records: &[Record]) -> impl Iterator<Item = &'static str> {
    records.iter().map(|it| it.guest.title())
}

fn exits(page: &mut Page, records: &[Record]) {
    let host = records[0].host.kernel().name();
    let title = format!("Exits / shadow faults, on the {host} host");
    page.table(&title, [""].into_iter().chain(guests(records)));
    let pair = |exits, faults| format!("{} / {}", number(exits), number(faults));
    for (row, title) in titles() {
        let cell = |record: &Record| {
            let exits = record.each(row, Counters::exits)?;
            Some(pair(exits, record.each(row, Counters::shadow_faults)?))
        };
        page.line(title, records.iter().map(cell));
    }
    let tick = |Record { background, .. }: &Record| {
        let exits = background.per_tick(Counters::exits);
        Some(pair(exits, background.per_tick(Counters::shadow_faults)))
    };
    page.line("*taken out for each tick*", records.iter().map(tick));
}

fn hypercalls(page: &mut Page, records: &[Record]) {
    let is_user = |it: &&Record| {
        it.host == Host::Patched && matches!(it.guest, Guest::Cell | Guest::PagerLinux)
    };
    let users = Vec::from_iter(records.iter().filter(is_user));
    if users.is_empty() {
        return;
    }
    let title = "Hypercalls / pages bound / mapped / unbound, on the patched host";
    let guests = users.iter().map(|it| it.guest.title());
    page.table(title, [""].into_iter().chain(guests));
    for (row, title) in titles() {
        let cell = |record: &&Record| {
            let names = ["hypercalls"].into_iter().chain(PAGER);
            let counts = names.map(|name| record.each(row, |it| it.get(name)).map(number));
            let counts = counts.collect::<Option<Vec<_>>>()?;
            Some(counts.join(" / "))
        };
        page.line(title, users.iter().map(cell));
    }
}

fn memory(page: &mut Page, records: &[Record]) {
    let title = format!("MiB held by the {} host", records[0].host.kernel().name());
    let headings = ["", "the job's data"].into_iter().chain(guests(records));
    page.table(&title, headings);
    let mut line = |title: &str, data: Option<u64>, of: &dyn Fn(&Record) -> Option<u64>| {
        let cells = [data].into_iter().chain(records.iter().map(of));
        page.line(title, cells.map(|it| it.map(mib)));
    };
    line(&format!("idle for {} s", IDLE.as_secs()), None, &|it| {
        it.idle
    });
    let longest = records.iter().map(|it| &it.steps[..]);
    let steps = longest.max_by_key(|it| it.len()).unwrap_or_default();
    // The first round is shown whole, and of the others the peak and the wait.
    for (index, rest) in steps.iter().enumerate() {
        let (round, place) = (index.div_ceil(ROUND.len()), index % ROUND.len());
        let title = match round {
            0 => rest.step.clone(),
            _ => format!("{}, round {round}", rest.step),
        };
        if round <= 1 || place == 0 || place == ROUND.len() - 1 {
            line(&title, Some(rest.data), &|it| {
                it.steps.get(index).map(Rest::last)
            });
        }
    }
    let data = steps.iter().flat_map(|it| it.held.iter().map(|_| it.data));
    line("mean of all samples", mean(data), &|it| mean(it.held()));
}

fn mean(values: impl Iterator<Item = u64>) -> Option<u64> {
    let (sum, count) = values.fold((0, 0), |(sum, count), it| (sum + it, count + 1));
    u64::checked_div(sum, count)
}

fn mib(bytes: u64) -> String {
    format!("{:.1}", bytes as f64 / f64::from(1 << 20))
}

/// Taking the background out can leave a little less than nothing, which shows as it is.
pub fn number(value: f64) -> String {
    match value.abs() {
        ..0.0005 => "0".into(),
        ..0.1 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

/// The job on the last of the hosts, if it was run.
pub fn plot(records: &[Record]) -> Option<Plot> {
    let host = records.iter().rfind(|it| !it.steps.is_empty())?.host;
    let series = |guest: Guest| {
        let record = records
            .iter()
            .find(|it| (it.host, it.guest) == (host, guest))?;
        let mut series = Series::new(guest.title());
        for (index, bytes) in record.held().enumerate() {
            for edge in [index, index + 1] {
                series.push(PERIOD.as_secs_f64() * edge as f64, bytes);
            }
        }
        Some(series)
    };
    let back_to_front = [
        Guest::Linux,
        Guest::ReportingLinux,
        Guest::PagerLinux,
        Guest::Cell,
    ];
    Some(Plot {
        title: format!(
            "Held by the {} host over the bursty job. The clock runs only while the job rests at a step",
            host.kernel().name()
        ),
        series: back_to_front.into_iter().filter_map(series).collect(),
    })
}
