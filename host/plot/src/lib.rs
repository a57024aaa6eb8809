//! Draws amounts of memory over time, as an SVG file that needs no script, style sheet or font.

#![forbid(unsafe_code)]

use std::fmt::{self, Display};

const WIDTH: f64 = 880.0;
const HEIGHT: f64 = 360.0;
/// The margins of the plotting area.
const LEFT: f64 = 76.0;
const RIGHT: f64 = 24.0;
const TOP: f64 = 62.0;
const BOTTOM: f64 = 36.0;
/// The first series is an area, and the others are lines. People who are colour-blind tell these apart.
const COLOURS: [&str; 4] = ["#9ecae1", "#08519c", "#d55e00", "#666666"];
/// A series that reaches this many points is thinned to half.
const MOST_POINTS: usize = 4000;

/// One amount over time. It takes bounded room however long it gets, and keeps its peaks and troughs.
#[derive(Clone, Debug)]
pub struct Series {
    label: String,
    points: Vec<(f64, u64)>,
    /// The length of the intervals, of each of which only the lowest and the highest point are kept.
    interval: f64,
}

impl Series {
    /// An empty one.
    pub fn new(label: impl Into<String>) -> Self {
        Self {
            label: label.into(),
            points: Vec::new(),
            interval: 0.0,
        }
    }

    /// Adds a point that is no earlier than the last.
    pub fn push(&mut self, seconds: f64, bytes: u64) {
        self.points.push((seconds, bytes));
        if self.points.len() >= MOST_POINTS {
            self.interval = self
                .interval
                .max(seconds / (MOST_POINTS / 4) as f64)
                .max(f64::EPSILON);
            let bucket = |point: &(f64, u64)| (point.0 / self.interval) as u64;
            let extremes = |points: &[(f64, u64)]| {
                let indexes = || 0..points.len();
                let mut ends = [
                    indexes().min_by_key(|&it| points[it].1),
                    indexes().max_by_key(|&it| points[it].1),
                ];
                ends.sort_unstable();
                ends.map(|index| points[index.unwrap_or(0)])
            };
            let buckets = self.points.chunk_by(|a, b| bucket(a) == bucket(b));
            self.points = buckets.flat_map(extremes).collect();
        }
    }
}

/// A plot, whose `Display` is the SVG.
#[derive(Clone, Debug)]
pub struct Plot {
    /// The line at the top.
    pub title: String,
    /// What is drawn, from the back to the front.
    pub series: Vec<Series>,
}

/// An axis from 0, with a round distance between its marks.
struct Axis {
    step: f64,
    marks: u32,
}

impl Axis {
    fn new(most: f64) -> Self {
        let most = most.max(0.001);
        let power = 10f64.powf((most / 8.0).log10().floor());
        let mut steps = [1.0, 2.0, 5.0, 10.0].into_iter().map(|it| it * power);
        let step = steps.find(|step| most / step <= 8.0).unwrap_or(most);
        Self {
            step,
            marks: (most / step).ceil() as u32,
        }
    }

    /// How far along a value lies, from 0 to 1.
    fn share(&self, value: f64) -> f64 {
        value / (self.step * f64::from(self.marks))
    }

    fn values(&self) -> impl Iterator<Item = f64> {
        (0..=self.marks).map(|mark| (f64::from(mark) * self.step * 1e6).round() / 1e6)
    }
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// Text, as the contents of an element.
fn escaped(text: &str) -> String {
    let text = text.replace(
        |it: char| it.is_control() || it > '\u{fffd}' && it <= '\u{ffff}',
        " ",
    );
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

impl Display for Plot {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let time = Axis::new(points().map(|it| it.0).fold(0.0, f64::max));
        let memory = Axis::new(mebibytes(points().map(|it| it.1).max().unwrap_or(0)).max(1.0));
        let (right, floor) = (WIDTH - RIGHT, HEIGHT - BOTTOM);
        let x = |seconds| LEFT + time.share(seconds) * (right - LEFT);
        let y = |mib| floor - memory.share(mib) * (floor - TOP);

        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12">"#
        )?;
        writeln!(f, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
        writeln!(
            f,
            r#"<text x="{LEFT}" y="22" font-size="15">{}</text>"#,
            escaped(&self.title)
        )?;
        for value in memory.values() {
            let (y, end) = (y(value), LEFT - 6.0);
            writeln!(
                f,
                r##"<path d="M{LEFT} {y:.1}H{right}" stroke="#e2e2e2"/>"##
            )?;
            writeln!(
                f,
                r#"<text x="{end}" y="{:.1}" text-anchor="end">{value} MiB</text>"#,
                y + 4.0
            )?;
        }
        for value in time.values() {
            let (x, y) = (x(value), floor + 18.0);
            writeln!(
                f,
                r#"<text x="{x:.1}" y="{y}" text-anchor="middle">{value} s</text>"#
            )?;
        }
        let mut key = LEFT;
        for (index, (series, colour)) in self.series.iter().zip(COLOURS.iter().cycle()).enumerate()
        {
            writeln!(
                f,
                r#"<rect x="{key}" y="38" width="14" height="10" fill="{colour}"/>"#
            )?;
            writeln!(
                f,
                r#"<text x="{}" y="47">{}</text>"#,
                key + 19.0,
                escaped(&series.label)
            )?;
            key += 40.0 + 6.5 * series.label.chars().count() as f64;
            let mut corners: Vec<_> = (series.points.iter())
                .map(|&(seconds, bytes)| (x(seconds), (y(mebibytes(bytes)) * 10.0).round() / 10.0))
                .collect();
            if let [(x, y)] = corners[..] {
                writeln!(f, r#"<circle cx="{x:.1}" cy="{y}" r="3" fill="{colour}"/>"#)?;
            }
            if let (0, Some(&first), Some(&last)) = (index, corners.first(), corners.last()) {
                corners.extend([(last.0, floor), (first.0, floor)]);
                write!(f, r#"<polygon fill="{colour}" points=""#)?;
            } else {
                write!(
                    f,
                    r#"<polyline fill="none" stroke="{colour}" stroke-width="1.2" points=""#
                )?;
            }
            // Of a level stretch, only the ends are needed.
            for level in corners.chunk_by(|a, b| a.1 == b.1) {
                let mut ends = level.iter().step_by((level.len() - 1).max(1));
                ends.try_for_each(|(x, y)| write!(f, "{x:.1},{y} "))?;
            }
            writeln!(f, r#""/>"#)?;
        }
        writeln!(f, "</svg>")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_series_stays_small_and_keeps_its_extremes() {
        let mut series = Series::new("");
        for step in 0..200_000 {
            let bytes = match step {
                777 => 9000,
                55_555 => 1,
                _ => 100 + step % 7,
            };
            series.push(step as f64 / 50.0, bytes);
        }
        assert!(series.points.len() < MOST_POINTS && series.points.is_sorted_by(|a, b| a.0 <= b.0));
        assert!(
            series.points.contains(&(777.0 / 50.0, 9000))
                && series.points.contains(&(55_555.0 / 50.0, 1))
        );
    }

    #[test]
    fn axes_have_few_round_marks_that_cover_the_data() {
        for most in [0.0, 0.004, 0.3, 1.0, 7.99, 8.0, 8.01, 123.0, 86_400.0, 1e6] {
            let marks: Vec<_> = Axis::new(most).values().collect();
            assert!(
                (4..=9).contains(&marks.len()) && marks[marks.len() - 1] >= most,
                "{most}: {marks:?}"
            );
        }
        assert_eq!(
            Axis::new(1.3).values().collect::<Vec<_>>(),
            [0.0, 0.2, 0.4, 0.6, 0.8, 1.0, 1.2, 1.4]
        );
    }

    #[test]
    fn text_stays_text_and_no_data_is_no_fault() {
        let series = vec![Series::new("<script>&\0")];
        let svg = Plot {
            title: "</text>".into(),
            series,
        }
        .to_string();
        assert!(svg.contains(">&lt;script&gt;&amp; <") && svg.contains(">&lt;/text&gt;<"));
        assert!(!svg.contains("NaN") && !svg.contains("inf"), "{svg}");
    }
}
