//! Draws a figure as SVG: its heading, its legend and a grid of panels. A `Painter` fills in the last two.

mod canvas;
mod chart;
mod heat_map;
mod lettering;
mod scale;
mod x_axis;

use std::ops::Range;

use super::figure::{Figure, Panel};
use crate::experiment::plot::Style;
use canvas::{CENTRE, Canvas, Drawn, FAINT, LEFT, Type};
use chart::Chart;
use heat_map::HeatMap;
use lettering::{LINE, height_of, wrapped};
use x_axis::XAxis;

const WIDTH: i32 = 1020;
const MARGIN: i32 = 20;
const TITLE: Type = Type { size: 21, ..LEFT };

/// Where a panel's data go, without its labels.
struct Frame {
    across: Range<i32>,
    down: Range<i32>,
}

trait Painter {
    fn legend_height(&self) -> i32;
    fn legend(&self, canvas: &Canvas, top: i32) -> Drawn;
    fn y_title(&self) -> String;
    /// The room for the labels to the left of a frame.
    fn label_width(&self) -> i32;
    /// A narrower frame would be crowded.
    fn least_width(&self) -> i32;
    fn frame_height(&self) -> i32;
    fn panel(&self, canvas: &Canvas, panel: &Panel, frame: &Frame, x_axis: &XAxis) -> Drawn;
}

fn sheet(figure: &Figure, painter: &impl Painter) -> Drawn<String> {
    let room = WIDTH - 2 * MARGIN;
    let title = wrapped(&figure.title, room * LEFT.size / TITLE.size, 2);
    let method = wrapped(&figure.method, room, 3);
    let method_top = MARGIN + height_of(&title) * TITLE.size / LEFT.size + 4;
    let legend_top = method_top + height_of(&method);
    let panels_top = legend_top + painter.legend_height();

    let frame_height = painter.frame_height();
    let y_title = wrapped(&painter.y_title(), frame_height + 2 * LINE, 3);
    let left_of_frame = height_of(&y_title) + 6 + painter.label_width();
    let count = figure.panels.len() as i32;
    let fitting = room / (left_of_frame + painter.least_width() + MARGIN);
    let columns = fitting.clamp(1, if count == 4 { 2 } else { count.min(3) });
    let column_width = (room + MARGIN) / columns;
    let frame_width = column_width - MARGIN - left_of_frame;
    let x_axis = XAxis::new(figure, frame_width);
    let titles: Vec<_> = figure.panels.iter().map(|panel| wrapped(&panel.title, frame_width, 3)).collect();
    let above_frame = titles.iter().map(|lines| height_of(lines)).max().unwrap_or(0) + LINE;
    let row_height = above_frame + frame_height + x_axis.height();

    Canvas::svg((WIDTH, panels_top + (count + columns - 1) / columns * row_height + LINE), |canvas| {
        canvas.lines(&title, (MARGIN, MARGIN), TITLE)?;
        canvas.lines(&method, (MARGIN, method_top), Type { colour: FAINT, ..LEFT })?;
        painter.legend(canvas, legend_top)?;
        for (place, (panel, title)) in (0..).zip(figure.panels.iter().zip(&titles)) {
            let left = MARGIN + place % columns * column_width;
            let top = panels_top + place / columns * row_height + above_frame;
            let across = left + left_of_frame..left + left_of_frame + frame_width;
            canvas.lines(title, (across.start.midpoint(across.end), top - height_of(title) + 4), CENTRE)?;
            canvas.lines(
                &y_title,
                (left + LINE / 2, top + frame_height / 2),
                Type { is_turned: true, ..CENTRE },
            )?;
            x_axis.draw(canvas, &across, top + frame_height)?;
            painter.panel(canvas, panel, &Frame { across, down: top..top + frame_height }, &x_axis)?;
        }
        Ok(())
    })
}

pub fn svg(figure: &Figure) -> Drawn<String> {
    match figure.style {
        Style::HeatMap => sheet(figure, &HeatMap::new(figure)),
        Style::Lines | Style::Bars => sheet(figure, &Chart::new(figure)),
    }
}
