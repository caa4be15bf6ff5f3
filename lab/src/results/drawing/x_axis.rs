//! The labels and the title under a panel.

use std::ops::Range;

use super::canvas::{CENTRE, Canvas, Drawn, INK, RIGHT, Type};
use super::lettering::{LINE, height_of, shortened, width_of, wrapped};
use super::scale::Scale;
use crate::experiment::plot::Style;
use crate::results::figure::Figure;

const GAP: i32 = 8;
const MOST_LINES: usize = 3;
const LONGEST_TURNED: i32 = 220;

pub struct XAxis {
    scale: Scale,
    width: i32,
    /// The value of each tick, and the lines of its label.
    ticks: Vec<(f64, Vec<String>)>,
    is_turned: bool,
    title: Vec<String>,
}

impl XAxis {
    pub fn new(figure: &Figure, width: i32) -> Self {
        let labels = || figure.ticks.iter().map(|(_, label)| label);
        let values = figure.ticks.iter().map(|&(x, _)| x).chain(figure.points().map(|point| point.x));
        let (scale, is_numeric) = (Scale::around(values, figure.has_log_x), figure.style == Style::Lines);
        let scale = match is_numeric {
            true => scale.widened(0.06, 0.06),
            false => Scale { low: scale.low - 0.5, high: scale.high + 0.5, ..scale },
        };
        // Numbers can be left out where they would touch. Names are wrapped, or else turned.
        let room = if is_numeric { width } else { width / figure.ticks.len().max(1) as i32 - GAP };
        let stays_whole = |label: &String| wrapped(label, room, MOST_LINES).join(" ") == label.trim_end();
        let is_turned =
            !is_numeric && room < LONGEST_TURNED / MOST_LINES as i32 && !labels().all(stays_whole);
        let lines = |label: &String| match is_turned {
            true => vec![shortened(label, LONGEST_TURNED)],
            false => wrapped(label, room, MOST_LINES),
        };
        Self {
            scale,
            width,
            ticks: figure.ticks.iter().map(|(x, label)| (*x, lines(label))).collect(),
            is_turned,
            title: wrapped(&Scale::titled(&figure.x_title, figure.has_log_x), width, MOST_LINES),
        }
    }

    /// The room that a label takes along the axis, and below it.
    fn extent(&self, lines: &[String]) -> (i32, i32) {
        let (width, height) = (lines.iter().map(|line| width_of(line)).max().unwrap_or(0), height_of(lines));
        if self.is_turned { (height - GAP, width) } else { (width, height) }
    }

    fn label_height(&self) -> i32 {
        self.ticks.iter().map(|(_, lines)| self.extent(lines).1).max().unwrap_or(0)
    }

    pub fn height(&self) -> i32 {
        2 * GAP + self.label_height() + height_of(&self.title)
    }

    pub fn pixel(&self, x: f64, left: i32) -> i32 {
        self.scale.pixel(x, &(left..left + self.width))
    }

    pub fn draw(&self, canvas: &Canvas, across: &Range<i32>, top: i32) -> Drawn {
        let mut taken_to = i32::MIN;
        for (x, lines) in &self.ticks {
            let (x, half) = (self.pixel(*x, across.start), (self.extent(lines).0 + GAP - 2) / 2);
            let has_room = x - half >= taken_to;
            canvas.path(&[(x, top), (x, top + if has_room { 6 } else { 3 })], INK, 1)?;
            if has_room {
                taken_to = x + half;
                match self.is_turned {
                    true => canvas.lines(lines, (x, top + GAP), Type { is_turned: true, ..RIGHT })?,
                    false => canvas.lines(lines, (x, top + GAP + LINE / 2), CENTRE)?,
                }
            }
        }
        let below = top + 2 * GAP + self.label_height() + LINE / 3;
        canvas.lines(&self.title, (across.start.midpoint(across.end), below), CENTRE)
    }
}
