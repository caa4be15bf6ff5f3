//! Lines or bars, with their confidence intervals and their ideal.

use plotters::style::RGBColor;
use plotters::style::colors::colormaps::ViridisRGB;

use super::canvas::{CENTRE, Canvas, Drawn, INK, LEFT, Pixel, RIGHT, Type};
use super::lettering::{shortened, width_of};
use super::scale::Scale;
use super::x_axis::XAxis;
use super::{Frame, MARGIN, Painter, WIDTH};
use crate::experiment::plot::Style;
use crate::results::figure::{Figure, Panel, Point};
use crate::results::numbers;

/// Okabe and Ito's colours, which colour-blind readers can tell apart. Series differ in their markers too.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(213, 94, 0),
    RGBColor(86, 180, 233),
    RGBColor(90, 90, 90),
    RGBColor(240, 228, 66),
];
const MARKERS: [&[Pixel]; 5] = [
    &[(-2, -4), (2, -4), (4, -2), (4, 2), (2, 4), (-2, 4), (-4, 2), (-4, -2)],
    &[(-3, -3), (3, -3), (3, 3), (-3, 3)],
    &[(0, -5), (5, 4), (-5, 4)],
    &[(0, -5), (5, 0), (0, 5), (-5, 0)],
    &[(0, 5), (5, -4), (-5, -4)],
];
const GRID: RGBColor = RGBColor(225, 225, 225);
const LEGEND_LINE: i32 = 20;
const SAMPLE_WIDTH: i32 = 20;
const LONGEST_NAME: i32 = 440;
/// Lines are set a few pixels apart, so that equal ones do not hide each other. All together take no more than this.
const MOST_NUDGED: f64 = 12.0;

/// What stands before a name in the legend.
enum Sample {
    Nothing,
    Series(usize),
    Ideal,
    Failure,
}

pub struct Chart<'a> {
    figure: &'a Figure,
    y: Scale,
    /// Each place counts from the legend's top.
    legend: Vec<(Sample, String, Pixel)>,
}

/// It is the same in all panels and starts at zero if it can, so that heights can be compared.
fn y_scale(figure: &Figure) -> Scale {
    let is_log = figure.has_log_measure;
    let means = figure.summaries().map(|summary| summary.mean).chain([0.0]);
    let values = Scale::around(means.chain(figure.points().filter_map(|point| point.ideal)), is_log);
    // The interval of a few runs can be so wide that it would flatten all else.
    let floor = if values.low < 0.0 { f64::MIN } else { values.low / 2.0 };
    let ends = figure
        .summaries()
        .filter_map(|summary| summary.interval())
        .flatten()
        .filter(|&end| end >= floor)
        .map(|end| end.min(2.0 * values.high.max(-values.low)));
    let scale = Scale::around(ends.chain([values.low, values.high]), is_log).not_too_narrow();
    scale.widened(if scale.low == 0.0 { 0.0 } else { 0.06 }, 0.06)
}

fn legend(figure: &Figure) -> Vec<(Sample, String, Pixel)> {
    let mut entries = Vec::new();
    if !figure.series_title.is_empty() || figure.series.len() > 1 {
        let title = Some(&figure.series_title).filter(|title| !title.is_empty());
        entries.extend(title.map(|title| (Sample::Nothing, format!("{title}:"))));
        entries.extend(figure.series.iter().enumerate().map(|(at, name)| (Sample::Series(at), name.clone())));
    }
    entries
        .extend(figure.points().any(|point| point.ideal.is_some()).then(|| (Sample::Ideal, "ideal".into())));
    entries.extend(
        figure.points().any(|point| point.has_failures).then(|| (Sample::Failure, "a run failed".into())),
    );
    let mut next = (MARGIN, LEGEND_LINE / 2);
    let placed = |(sample, name): (Sample, String)| {
        let (name, before) = match sample {
            Sample::Nothing => (shortened(&name, WIDTH - 2 * MARGIN), 0),
            _ => (shortened(&name, LONGEST_NAME), SAMPLE_WIDTH + 5),
        };
        let width = before + width_of(&name);
        if next.0 + width > WIDTH - MARGIN {
            next = (MARGIN, next.1 + LEGEND_LINE);
        }
        let at = (next.0 + before, next.1);
        next.0 += width + 16;
        (sample, name, at)
    };
    entries.into_iter().map(placed).collect()
}

impl<'a> Chart<'a> {
    pub fn new(figure: &'a Figure) -> Self {
        Self { figure, y: y_scale(figure), legend: legend(figure) }
    }

    /// A logarithmic scale has no zero for a bar to stand on, so it gets markers.
    fn has_bars(&self) -> bool {
        self.figure.style == Style::Bars && !self.y.is_log
    }

    fn colour(&self, series: usize) -> RGBColor {
        match self.figure.series.len() {
            count if count <= COLOURS.len() => COLOURS[series],
            count => ViridisRGB::get_color(series as f64 / count as f64),
        }
    }

    fn mark(&self, canvas: &Canvas, series: usize, (x, y): Pixel) -> Drawn {
        let corners = MARKERS[series % MARKERS.len()].iter().map(|(right, down)| (x + right, y + down));
        canvas.polygon(corners.collect(), self.colour(series))
    }

    fn height_of(&self, value: f64, frame: &Frame) -> i32 {
        self.y.pixel(value, &(frame.down.end..frame.down.start))
    }

    fn mean(&self, point: &Point) -> Option<f64> {
        point.y.as_ref().map(|summary| summary.mean).filter(|&mean| self.y.can_show(mean))
    }

    fn grid(&self, canvas: &Canvas, frame @ Frame { across, down }: &Frame) -> Drawn {
        for mark in self.y.marks() {
            let y = self.height_of(mark, frame);
            canvas.path(&[(across.start, y), (across.end, y)], GRID, 1)?;
            canvas.text(&numbers::round(mark), (across.start - 6, y), RIGHT)?;
        }
        canvas.path(&[(across.start, down.start), (across.start, down.end), (across.end, down.end)], INK, 1)
    }

    /// One line if all the series have the same ideal, and otherwise one in the colour of each.
    fn ideal_lines(&self, canvas: &Canvas, panel: &Panel, frame: &Frame, x_axis: &XAxis) -> Drawn {
        let pixel = |point: &Point| {
            Some((x_axis.pixel(point.x, frame.across.start), self.height_of(point.ideal?, frame)))
        };
        let mut all: Vec<_> = panel.points().filter_map(pixel).collect();
        all.sort();
        all.dedup_by(|next, last| next.0 == last.0 && next.1 - last.1 <= 2);
        if all.windows(2).all(|pair| pair[0].0 != pair[1].0) {
            return canvas.dashes(&all, INK);
        }
        panel.series.iter().enumerate().try_for_each(|(series, points)| {
            canvas.dashes(&Vec::from_iter(points.iter().filter_map(pixel)), self.colour(series))
        })
    }

    /// An end that lies beyond the scale gets no cap.
    fn interval(&self, canvas: &Canvas, x: i32, ends: [f64; 2], frame: &Frame) -> Drawn {
        canvas.path(&ends.map(|end| (x, self.height_of(end, frame))), INK, 1)?;
        let mut caps = ends
            .into_iter()
            .filter(|end| (self.y.low..=self.y.high).contains(end))
            .map(|end| self.height_of(end, frame));
        caps.try_for_each(|y| canvas.path(&[(x - 3, y), (x + 3, y)], INK, 1))
    }

    fn series(
        &self,
        canvas: &Canvas,
        series: usize,
        points: &[Point],
        frame: &Frame,
        x_axis: &XAxis,
    ) -> Drawn {
        let (count, is_joined) = (self.figure.series.len() as f64, self.figure.style == Style::Lines);
        let slot = frame.across.len() as f64 / self.figure.ticks.len() as f64;
        let step = if is_joined { (MOST_NUDGED / count).min(3.0) } else { (0.8 * slot / count).min(90.0) };
        let shift = ((series as f64 + 0.5 - count / 2.0) * step).round() as i32;
        let x_of = |point: &Point| x_axis.pixel(point.x, frame.across.start) + shift;
        let pixel = |point: &Point| Some((x_of(point), self.height_of(self.mean(point)?, frame)));
        // A line is broken where a setting has no value.
        for stretch in points.split(|point| pixel(point).is_none()).filter(|_| is_joined) {
            canvas.path(&Vec::from_iter(stretch.iter().filter_map(pixel)), self.colour(series), 2)?;
        }
        for point in points {
            let (x, half) = (x_of(point), ((0.45 * step) as i32).max(1));
            match pixel(point) {
                Some((_, y)) if self.has_bars() => {
                    let zero = self.height_of(0.0, frame);
                    canvas
                        .rectangle([(x - half, y.min(zero)), (x + half, y.max(zero))], self.colour(series))?
                }
                Some(at) => self.mark(canvas, series, at)?,
                None => {}
            }
            if let Some(ends) = pixel(point).and_then(|_| point.y.as_ref()?.interval()) {
                self.interval(canvas, x, ends, frame)?;
            }
            if let Some(y) = point.ideal.filter(|_| !is_joined).map(|ideal| self.height_of(ideal, frame)) {
                canvas.dashes(&[(x - half, y), (x + half, y)], INK)?;
            }
            if point.has_failures {
                failure(canvas, (x, frame.down.start + 6), self.colour(series))?;
            }
        }
        Ok(())
    }
}

fn failure(canvas: &Canvas, at: Pixel, colour: RGBColor) -> Drawn {
    canvas.text("×", at, Type { size: 20, colour, ..CENTRE })
}

impl Painter for Chart<'_> {
    fn legend_height(&self) -> i32 {
        self.legend.last().map_or(0, |(.., (_, y))| y + LEGEND_LINE / 2)
    }

    fn legend(&self, canvas: &Canvas, top: i32) -> Drawn {
        for (sample, name, (x, y)) in &self.legend {
            let (start, end, y) = (x - 5 - SAMPLE_WIDTH, x - 5, top + y);
            canvas.text(name, (*x, y), LEFT)?;
            match *sample {
                Sample::Nothing => {}
                Sample::Series(series) if self.has_bars() => {
                    canvas.rectangle([(start, y - 6), (end, y + 6)], self.colour(series))?
                }
                Sample::Series(series) => {
                    if self.figure.style == Style::Lines {
                        canvas.path(&[(start, y), (end, y)], self.colour(series), 2)?;
                    }
                    self.mark(canvas, series, (start.midpoint(end), y))?
                }
                Sample::Ideal => canvas.dashes(&[(start, y), (end, y)], INK)?,
                Sample::Failure => failure(canvas, (end - 5, y), INK)?,
            }
        }
        Ok(())
    }

    fn y_title(&self) -> String {
        Scale::titled(&self.figure.measure_title, self.y.is_log)
    }

    fn label_width(&self) -> i32 {
        self.y.marks().into_iter().map(|mark| width_of(&numbers::round(mark))).max().unwrap_or(0) + 8
    }

    fn least_width(&self) -> i32 {
        let bars = if self.figure.style == Style::Bars {
            self.figure.ticks.len() * self.figure.series.len()
        } else {
            0
        };
        (bars.min(1000) as i32 * 8).max(220)
    }

    fn frame_height(&self) -> i32 {
        if self.figure.panels.len() == 1 { 340 } else { 230 }
    }

    fn panel(&self, canvas: &Canvas, panel: &Panel, frame: &Frame, x_axis: &XAxis) -> Drawn {
        self.grid(canvas, frame)?;
        for (series, points) in panel.series.iter().enumerate() {
            self.series(canvas, series, points, frame, x_axis)?;
        }
        if self.figure.style == Style::Lines {
            self.ideal_lines(canvas, panel, frame, x_axis)
        } else {
            Ok(())
        }
    }
}
