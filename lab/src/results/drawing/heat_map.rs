//! A measure over two axes, as coloured cells with their values.

use plotters::style::colors::colormaps::ViridisRGB;
use plotters::style::{RGBColor, WHITE};

use super::canvas::{ALARM, CENTRE, Canvas, Drawn, FAINT, INK, LEFT, Pixel, RIGHT, Type};
use super::lettering::{LINE, height_of, shortened, width_of, wrapped};
use super::scale::Scale;
use super::x_axis::XAxis;
use super::{Frame, MARGIN, Painter};
use crate::results::figure::{Figure, Panel, Point};
use crate::results::numbers;

const EMPTY: RGBColor = RGBColor(238, 239, 242);
const BAR_WIDTH: i32 = 360;
const LONGEST_LABEL: i32 = 240;

pub struct HeatMap<'a> {
    figure: &'a Figure,
    heat: Scale,
    cell_height: i32,
    /// The lines of each row's label.
    labels: Vec<Vec<String>>,
}

impl<'a> HeatMap<'a> {
    pub fn new(figure: &'a Figure) -> Self {
        let means = figure.summaries().map(|summary| summary.mean);
        let heat = Scale::around(means, figure.has_log_measure).not_too_narrow();
        let cell_height = (320 / figure.series.len() as i32).clamp(20, 64);
        let labels =
            figure.series.iter().map(|name| wrapped(name, LONGEST_LABEL, (cell_height / LINE) as usize));
        Self { figure, heat, cell_height, labels: labels.collect() }
    }

    /// The colour of a cell, that of its text, and the lines of the text.
    fn look_of(&self, point: Option<&Point>) -> (RGBColor, RGBColor, Vec<String>) {
        let has_failures = point.is_some_and(|point| point.has_failures);
        let Some(summary) = point.and_then(|point| point.y.as_ref()) else {
            let (colour, word) = if has_failures { (ALARM, "failed") } else { (FAINT, "–") };
            return (EMPTY, colour, vec![word.into()]);
        };
        let mean = numbers::brief(summary.mean) + if has_failures { " ×" } else { "" };
        let margin = numbers::margin(summary).filter(|_| self.cell_height > 2 * LINE);
        let lines = [mean].into_iter().chain(margin).collect();
        match self.heat.share(summary.mean) {
            _ if !self.heat.can_show(summary.mean) => (EMPTY, INK, lines),
            share => (ViridisRGB::get_color(share), if share < 0.55 { WHITE } else { INK }, lines),
        }
    }

    /// Text that does not fit is left out, but a failure always shows.
    fn cell(&self, canvas: &Canvas, point: Option<&Point>, [from, to]: [Pixel; 2]) -> Drawn {
        let (fill, colour, mut lines) = self.look_of(point);
        canvas.rectangle([from, (to.0 - 1, to.1 - 1)], fill)?;
        lines.truncate(lines.iter().take_while(|line| width_of(line) < to.0 - from.0).count());
        if lines.is_empty() && point.is_some_and(|point| point.has_failures) {
            lines.push("×".into());
        }
        let top = from.1.midpoint(to.1) - (height_of(&lines) - LINE) / 2;
        (0..).zip(&lines).try_for_each(|(number, line)| {
            let size = if number == 0 { 16 } else { 13 };
            canvas.text(line, (from.0.midpoint(to.0), top + number * LINE), Type { size, colour, ..CENTRE })
        })
    }
}

impl Painter for HeatMap<'_> {
    fn legend_height(&self) -> i32 {
        40
    }

    fn legend(&self, canvas: &Canvas, top: i32) -> Drawn {
        let title = shortened(&Scale::titled(&self.figure.measure_title, self.heat.is_log), 400) + ":";
        let (left, y) = (MARGIN + width_of(&title) + LINE, top + 12);
        let bar = left..left + BAR_WIDTH;
        canvas.text(&title, (MARGIN, y), LEFT)?;
        for x in bar.clone().step_by(4) {
            let colour = ViridisRGB::get_color(f64::from(x - left) / f64::from(BAR_WIDTH));
            canvas.rectangle([(x, y - 7), (x + 5, y + 7)], colour)?;
        }
        for mark in self.heat.marks() {
            let x = self.heat.pixel(mark, &bar);
            canvas.path(&[(x, y + 7), (x, y + 11)], INK, 1)?;
            canvas.text(&numbers::round(mark), (x, y + 19), CENTRE)?;
        }
        if self.figure.points().any(|point| point.has_failures) {
            canvas.text("× a run failed", (bar.end + 2 * MARGIN, y), LEFT)?;
        }
        Ok(())
    }

    fn y_title(&self) -> String {
        self.figure.series_title.clone()
    }

    fn label_width(&self) -> i32 {
        self.labels.iter().flatten().map(|line| width_of(line)).max().unwrap_or(0) + 8
    }

    fn least_width(&self) -> i32 {
        (self.figure.ticks.len().min(1000) as i32 * 56).max(200)
    }

    fn frame_height(&self) -> i32 {
        self.cell_height * self.labels.len() as i32
    }

    /// The first row is at the bottom, as on any y axis.
    fn panel(&self, canvas: &Canvas, panel: &Panel, frame: &Frame, x_axis: &XAxis) -> Drawn {
        for (row, (points, label)) in (1..).zip(panel.series.iter().zip(&self.labels)) {
            let top = frame.down.end - row * self.cell_height;
            let first_line = top + (self.cell_height - height_of(label) + LINE) / 2;
            canvas.lines(label, (frame.across.start - 6, first_line), RIGHT)?;
            for &(x, _) in &self.figure.ticks {
                let point = points.binary_search_by(|point| point.x.total_cmp(&x)).ok().map(|at| &points[at]);
                let [left, right] = [x - 0.5, x + 0.5].map(|edge| x_axis.pixel(edge, frame.across.start));
                self.cell(canvas, point, [(left, top), (right, top + self.cell_height)])?;
            }
        }
        Ok(())
    }
}
