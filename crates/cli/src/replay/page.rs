//! `--html`: one page with inline charts and no script.

use super::device_log::Stats;
use super::log::Log;
use super::run::{INTERVALS, Interval};
use super::summary::{Figures, PoolResult, Summary, TITLES};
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
        |(figures, log)| device(figures, summary, &log.stats),
    );
    format!(
        "<!doctype html>\n<html lang=en><meta charset=utf-8>\n\
        <meta name=viewport content='width=device-width, initial-scale=1'>\n\
        <title>cuota replay: {name}</title>\n<style>{style}</style>\n\
        <h1>Replay of {name}</h1>\n{warnings}\n{devices}</html>\n"
    )
}

fn device(figures: &Figures, summary: &Summary, stats: &Stats) -> String {
    let (headline, caveats) = (figures.headline(summary.max), summary.caveats.join(" "));
    let titles = each(TITLES, |title| format!("<th>{title}</th>"));
    let rows = each(figures.rows(), |row| {
        format!("<tr>{}</tr>", each(row, |cell| format!("<td>{cell}</td>")))
    });
    let limit = |result: &PoolResult| summary.max.unwrap_or(result.smallest_limit);
    let height = |result: &PoolResult| result.outcome.peak_held.max(limit(result));
    let highest = figures.pools.iter().map(height).max().unwrap_or_default();
    let timelines = each(figures.pools.iter().rev(), |result| {
        timeline(result, summary.max, highest, stats)
    });
    let sizes = histogram(&stats.sizes);
    format!(
        "<p>{headline}</p>\n<div class=wide><table><tr>{titles}</tr>{rows}</table></div>\n\
        <p>{caveats}</p>\n{LEGEND}\n{timelines}{sizes}"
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

fn timeline(result: &PoolResult, max: Option<Bytes>, highest: Bytes, stats: &Stats) -> String {
    let step = (highest.0 / 6).max(1).next_power_of_two();
    let top = highest.round_up(Bytes(step)).max(Bytes(1));
    let x = |index: usize| WIDTH * index as f64 / INTERVALS as f64;
    let y = |bytes: Bytes| HEIGHT * (1.0 - bytes.0 as f64 / top.0 as f64);
    let intervals = || result.outcome.timeline.iter().enumerate();

    let grid = each((0..=top.0 / step).map(|line| Bytes(line * step)), |bytes| {
        rule("grid", y(bytes)) + &label(-8.0, y(bytes) + 4.0, "end", bytes)
    });
    let ticks = each(0..=4u32, |quarter| {
        let text = match stats.duration {
            Some(duration) => format!("{:.1?}", duration * quarter / 4),
            None => format!("event {}", stats.events * u64::from(quarter) / 4),
        };
        let x = WIDTH * f64::from(quarter) / 4.0;
        label(x, HEIGHT + 18.0, "middle", text)
    });
    let area = |class, level: fn(&Interval) -> Bytes| {
        let steps = each(intervals(), |(index, interval)| {
            format!("V{:.1}H{}", y(level(interval)), x(index + 1))
        });
        format!("<path class='{class}' d='M0 {HEIGHT}{steps}V{HEIGHT}Z' />")
    };
    let marks = each(intervals(), |(index, interval)| {
        let mark = |class, y, is_shown: bool, title: String| {
            let place = format!("cx='{}' cy='{y}' r='3.5'", x(index));
            let circle = format!("<circle class='{class}' {place}><title>{title}</title></circle>");
            if is_shown { circle } else { String::new() }
        };
        let (refused, failed) = (interval.refusals, interval.recorded_failures);
        let (moved, failure) = (
            interval.relocated,
            format!("{failed} failed in the recorded run"),
        );
        mark("refusal", -9, refused > 0, format!("{refused} refused"))
            + &mark("relocation", -18, moved.0 > 0, format!("{moved} relocated"))
            + &mark("failure", -27, failed > 0, failure)
    });
    let pool = result.pool.name();
    let title = match max {
        Some(max) => format!("Pool {pool} under a limit of {max}"),
        None => format!("Pool {pool} with no limit, beside the smallest that it runs in"),
    };
    let held = area("held", |interval| interval.held);
    let live = area("live", |interval| interval.live);
    let limit = rule("limit", y(max.unwrap_or(result.smallest_limit)));
    chart(&title, &[grid, ticks, held, live, limit, marks].concat())
}

fn histogram(sizes: &[u64]) -> String {
    let first = sizes.iter().take_while(|count| **count == 0).count();
    let (bars, most) = (sizes.len() - first, *sizes.iter().max().unwrap_or(&1));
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
    let title = "Allocations by size, rounded up to a power of two";
    chart(title, &(rule("grid", HEIGHT) + &body))
}
