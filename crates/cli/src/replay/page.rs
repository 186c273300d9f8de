//! `--html`: one page with inline charts and no script.

use super::device_log::Facts;
use super::log::Log;
use super::run::{STRETCHES, Stretch};
use super::summary::{Figures, Finding, Summary, TITLES};
use cuota_policy::Bytes;
use html_escape::encode_text;

/// The plotting area of a chart, inside a margin for its labels.
const WIDTH: f64 = 960.0;
const HEIGHT: f64 = 200.0;
const VIEW: &str = "-75 -36 1075 262";

const LEGEND: &str = "<p class=legend><span class=live>■</span>live<span class=held>■</span>held\
    <span class=refusal>╌</span>limit<span class=refusal>●</span>refusal\
    <span class=relocation>●</span>relocation<span class=failure>●</span>failure in the recorded run</p>";

pub fn render(name: &str, summary: &Summary, log: &Log) -> String {
    let (name, style) = (encode_text(name), include_str!("page.css"));
    let warnings = each(&summary.warnings, |warning| {
        format!("<p class=failure>Warning: {}</p>", encode_text(warning))
    });
    let devices = each(
        summary.devices.iter().zip(&log.devices),
        |(figures, log)| device(figures, summary, &log.facts),
    );
    format!(
        "<!doctype html>\n<html lang=en><meta charset=utf-8>\n\
        <meta name=viewport content='width=device-width, initial-scale=1'>\n\
        <title>cuota replay: {name}</title>\n<style>{style}</style>\n\
        <h1>Replay of {name}</h1>\n{warnings}\n{devices}</html>\n"
    )
}

fn device(figures: &Figures, summary: &Summary, facts: &Facts) -> String {
    let (headline, caveats) = (figures.headline(summary.max), summary.caveats.join(" "));
    let titles = each(TITLES, |title| format!("<th>{title}</th>"));
    let rows = each(figures.rows(), |row| {
        format!("<tr>{}</tr>", each(row, |cell| format!("<td>{cell}</td>")))
    });
    let reach = |finding: &Finding| {
        finding
            .outcome
            .peak_held
            .max(summary.max.unwrap_or(finding.smallest_limit))
    };
    let highest = figures.pools.iter().map(reach).max().unwrap_or_default();
    let courses = each(figures.pools.iter().rev(), |finding| {
        course(finding, summary.max, highest, facts)
    });
    let sizes = histogram(&facts.sizes);
    format!(
        "<p>{headline}</p>\n<div class=wide><table><tr>{titles}</tr>{rows}</table></div>\n\
        <p>{caveats}</p>\n{LEGEND}\n{courses}{sizes}"
    )
}

fn each<T>(items: impl IntoIterator<Item = T>, markup: impl FnMut(T) -> String) -> String {
    items.into_iter().map(markup).collect()
}

fn chart(title: &str, body: &str) -> String {
    format!(
        "<h2>{title}</h2><div class=wide><svg viewBox='{VIEW}' role=img aria-label='{title}'>{body}</svg></div>\n"
    )
}

fn label(x: f64, y: f64, anchor: &str, text: impl std::fmt::Display) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{text}</text>")
}

fn rule(class: &str, y: f64) -> String {
    format!("<line class='{class}' x1='0' x2='{WIDTH}' y1='{y:.1}' y2='{y:.1}' />")
}

fn course(finding: &Finding, max: Option<Bytes>, highest: Bytes, facts: &Facts) -> String {
    let step = (highest.0 / 6).max(1).next_power_of_two();
    let top = highest.round_up(Bytes(step)).max(Bytes(1));
    let x = |index: usize| WIDTH * index as f64 / STRETCHES as f64;
    let y = |bytes: Bytes| HEIGHT * (1.0 - bytes.0 as f64 / top.0 as f64);
    let stretches = || finding.outcome.course.iter().enumerate();

    let grid = each((0..=top.0 / step).map(|line| Bytes(line * step)), |bytes| {
        rule("grid", y(bytes)) + &label(-8.0, y(bytes) + 4.0, "end", bytes)
    });
    let ticks = each(0..=4u32, |quarter| {
        let text = match facts.duration {
            Some(duration) => format!("{:.1?}", duration * quarter / 4),
            None => format!("event {}", facts.events * u64::from(quarter) / 4),
        };
        label(
            WIDTH * f64::from(quarter) / 4.0,
            HEIGHT + 18.0,
            "middle",
            text,
        )
    });
    let area = |class, level: fn(&Stretch) -> Bytes| {
        let steps = each(stretches(), |(index, stretch)| {
            format!("V{:.1}H{}", y(level(stretch)), x(index + 1))
        });
        format!("<path class='{class}' d='M0 {HEIGHT}{steps}V{HEIGHT}Z' />")
    };
    let marks = each(
        stretches(),
        |(
            index,
            Stretch {
                refusals,
                recorded_failures,
                moved,
                ..
            },
        )| {
            let kinds = [
                ("refusal", -9, *refusals, format!("{refusals} refused")),
                ("relocation", -18, moved.0, format!("{moved} relocated")),
                (
                    "failure",
                    -27,
                    *recorded_failures,
                    format!("{recorded_failures} failed in the recorded run"),
                ),
            ];
            each(
                kinds.iter().filter(|(_, _, amount, _)| *amount > 0),
                |(class, y, _, title)| {
                    format!(
                        "<circle class='{class}' cx='{}' cy='{y}' r='3.5'><title>{title}</title></circle>",
                        x(index)
                    )
                },
            )
        },
    );
    let pool = finding.pool.name();
    let title = match max {
        Some(max) => format!("Pool {pool} under a limit of {max}"),
        None => format!("Pool {pool} with no limit, beside the smallest that it runs in"),
    };
    let (held, live) = (
        area("held", |stretch| stretch.held),
        area("live", |stretch| stretch.live),
    );
    let limit = rule("limit", y(max.unwrap_or(finding.smallest_limit)));
    chart(&title, &[grid, ticks, held, live, limit, marks].concat())
}

fn histogram(sizes: &[u64]) -> String {
    let first = sizes.iter().take_while(|count| **count == 0).count();
    let (bars, most) = (
        sizes.len() - first,
        sizes.iter().copied().max().unwrap_or(1),
    );
    let pitch = WIDTH / bars.max(8) as f64;
    let body = each(sizes[first..].iter().enumerate(), |(index, count)| {
        let (size, middle) = (Bytes(1 << (first + index)), pitch * (index as f64 + 0.5));
        let height = HEIGHT * *count as f64 / most as f64;
        let (x, y, width) = (middle - pitch * 0.4, HEIGHT - height, pitch * 0.8);
        let bar = format!(
            "<rect class='live' x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{height:.1}'>\
            <title>{count} of up to {size}</title></rect>"
        );
        let named = index % bars.div_ceil(16) == 0;
        let name = named.then(|| label(middle, HEIGHT + 18.0, "middle", size));
        bar + &label(middle, y - 5.0, "middle", count) + &name.unwrap_or_default()
    });
    chart(
        "Allocations by size, rounded up to a power of two",
        &(rule("grid", HEIGHT) + &body),
    )
}
