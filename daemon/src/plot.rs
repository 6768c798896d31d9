//! Small plots: SVG for pages and files, and a line of bars for the terminal.

use maud::{Html, html};

const COLOURS: [&str; 6] = [
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9",
];
const WIDTH: f64 = 720.0;
/// Where the data begin and end. Names stand to the left, and figures to the right.
const SPAN: [f64; 2] = [190.0, 630.0];
const ROW: f64 = 26.0;
const PANEL: f64 = 56.0;
const LONGEST_NAME: usize = 26;

/// From values to a place in the picture.
struct Scale {
    values: [f64; 2],
    places: [f64; 2],
}

pub struct Bar {
    pub name: String,
    pub series: usize,
    pub share: f64,
    pub interval: Option<[f64; 2]>,
    pub figure: String,
}

pub struct Panel<'a> {
    pub name: String,
    /// In the order of the legend. Each has a value for every tick, or NaN; or it is empty.
    pub lines: Vec<&'a [f64]>,
}

impl Scale {
    fn of(values: impl Iterator<Item = f64> + Clone, places: [f64; 2]) -> Self {
        let values = values.filter(|value| value.is_finite());
        let [low, high] =
            [f64::min, f64::max].map(|pick| values.clone().reduce(pick).unwrap_or(0.0));
        Self {
            values: [low, high],
            places,
        }
    }

    fn place(&self, value: f64) -> f64 {
        let ([low, high], [from, to]) = (self.values, self.places);
        let share = if high > low {
            (value - low) / (high - low)
        } else {
            0.5
        };
        (10.0 * (from + share * (to - from))).round() / 10.0
    }

    fn axis(&self, height: f64, label: impl Fn(f64) -> String) -> Html {
        let [low, high] = self.values;
        html! {
            @for value in (0..=4).map(|step| low + f64::from(step) / 4.0 * (high - low)) {
                @let x = self.place(value);
                line x1=(x) x2=(x) y1="0" y2=(height) stroke="#8884" {}
                text x=(x) y=(height + 15.0) text-anchor="middle" { (label(value)) }
            }
        }
    }
}

fn colour(series: usize) -> &'static str {
    COLOURS[series % COLOURS.len()]
}

fn frame(title: &str, height: f64, content: Html) -> Html {
    html! {
        svg xmlns="http://www.w3.org/2000/svg" role="img" viewBox={ "0 0 " (WIDTH) " " (height + 50.0) }
            font-family="sans-serif" font-size="12" fill="currentColor" {
            title { (title) }
            text y="15" font-weight="bold" { (title) }
            g transform="translate(0 28)" { (content) }
        }
    }
}

fn name_at(y: f64, name: &str) -> Html {
    let cut = name.chars().count() > LONGEST_NAME;
    html! {
        text y=(y + 4.0) { title { (name) } (format!("{name:.LONGEST_NAME$}")) @if cut { "…" } }
    }
}

pub fn bars(title: &str, bars: &[Bar]) -> Html {
    let (scale, height) = (
        Scale::of([0.0, 1.0].into_iter(), SPAN),
        ROW * bars.len() as f64,
    );
    let content = html! {
        (scale.axis(height, |share| format!("{:.0} %", share * 1e2)))
        @for (row, bar) in (0..).zip(bars) {
            @let y = ROW * (f64::from(row) + 0.5);
            (name_at(y, &bar.name))
            line x1=(SPAN[0]) x2=(scale.place(bar.share)) y1=(y) y2=(y) stroke=(colour(bar.series)) stroke-width="16" opacity="0.7" {}
            @if let Some([low, high]) = bar.interval.map(|ends| ends.map(|end| scale.place(end))) {
                path d={ "M" (low) " " (y - 5.0) "v10m0 -5H" (high) "m0 -5v10" } stroke="currentColor" fill="none" {}
            }
            text x=(SPAN[1] + 10.0) y=(y + 4.0) { (bar.figure) }
        }
    };
    frame(title, height, content)
}

/// A row for each name, with a dot for each value.
pub fn dots(title: &str, rows: &[(&str, Vec<f64>)]) -> Html {
    let scale = Scale::of(
        rows.iter().flat_map(|(_, values)| values.iter().copied()),
        SPAN,
    );
    let height = ROW * rows.len() as f64;
    let content = html! {
        (scale.axis(height, |value| format!("{value:.2}")))
        @for (row, (name, values)) in rows.iter().enumerate() {
            @let y = ROW * (row as f64 + 0.5);
            (name_at(y, name))
            g fill=(colour(row)) fill-opacity="0.5" {
                @for (index, value) in values.iter().enumerate() {
                    circle cx=(scale.place(*value)) cy=(y - 6.0 + 3.0 * (index % 5) as f64) r="3.5" {}
                }
            }
        }
    };
    frame(title, height, content)
}

/// Panels over the same ticks.
pub fn lines(title: &str, legend: &[&str], panels: &[Panel<'_>]) -> Html {
    let ticks = (panels.iter().flat_map(|panel| &panel.lines))
        .map(|line| line.len())
        .max();
    let across = Scale::of([0.0, ticks.unwrap_or(0) as f64].into_iter(), SPAN);
    let height = ROW + PANEL * panels.len() as f64;

    let content = html! {
        (across.axis(height, |tick| format!("tick {tick:.0}")))
        @for (series, name) in legend.iter().enumerate() {
            text x=(SPAN[0] + 10.0 + 110.0 * series as f64) y="12" fill=(colour(series)) { "— " (name) }
        }
        @for (row, panel) in (0..).zip(panels) {
            @let top = ROW + PANEL * f64::from(row);
            @let up = Scale::of(panel.lines.iter().flat_map(|line| line.iter().copied()), [top + PANEL - 12.0, top]);
            (name_at(top + PANEL / 2.0 - 6.0, &panel.name))
            @for value in up.values {
                text x=(SPAN[1] + 10.0) y=(up.place(value) + 3.0) font-size="10" { (format!("{value:.3}")) }
            }
            @for (series, line) in panel.lines.iter().enumerate().filter(|(_, line)| !line.is_empty()) {
                polyline fill="none" stroke=(colour(series)) stroke-width="1.5" points={
                    @for (tick, value) in line.iter().enumerate().filter(|(_, value)| value.is_finite()) {
                        (across.place(tick as f64)) "," (up.place(*value)) " "
                    }
                } {}
            }
        }
    };
    frame(title, height, content)
}

/// Up to `width` bars, each as high as the largest of its values is of `full`.
pub fn sparkline(values: &[f64], full: f64, width: usize) -> String {
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let bar = |part: &[f64]| {
        let height = part.iter().copied().fold(0.0, f64::max) / full * 8.0;
        BARS[(height.round() as usize).min(8)]
    };
    values
        .chunks(values.len().div_ceil(width).max(1))
        .map(bar)
        .collect()
}
