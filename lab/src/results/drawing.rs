//! Draws a figure as SVG.

use std::ops::Range;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::figure::{Figure, Panel};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<std::io::Error>>;
type Pixel = (i32, i32);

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
const WIDTH: i32 = 1020;
const FONT: &str = "sans-serif";
/// About the width of a character of the labels.
const CHARACTER: i32 = 7;
const LINE: i32 = 20;
const LONGEST_LABEL: usize = 40;

/// Replaces control characters, which XML does not allow. The backend escapes the rest.
fn legible(text: &str) -> String {
    text.replace(
        |character: char| character.is_control() || ('\u{fffe}'..='\u{ffff}').contains(&character),
        " ",
    )
}

fn shortened(label: &str) -> String {
    match label.char_indices().nth(LONGEST_LABEL) {
        Some((end, _)) => format!("{}…", &label[..end]),
        None => label.to_owned(),
    }
}

fn width_of(text: &str) -> i32 {
    text.chars().count() as i32 * CHARACTER
}

fn write(area: &Area, text: &str, at: Pixel, size: i32, anchor: HPos) -> Drawn {
    let style = TextStyle::from((FONT, size).into_font()).pos(Pos::new(anchor, VPos::Center));
    area.draw(&Text::new(legible(text), at, style))
}

fn colour(series: usize) -> RGBColor {
    COLOURS[series % COLOURS.len()]
}

fn mark(area: &Area, series: usize, (x, y): Pixel) -> Drawn {
    let corners: Vec<_> =
        MARKERS[series % MARKERS.len()].iter().map(|(right, down)| (x + right, y + down)).collect();
    area.draw(&Polygon::new(corners, colour(series).filled()))
}

/// Where each name of the legend begins.
fn legend_places(figure: &Figure, title: &str) -> Vec<Pixel> {
    let mut next = (LINE + width_of(title), 3 * LINE + 10);
    let place = |name: &String| {
        let width = width_of(&shortened(name)) + 2 * LINE + 5;
        if next.0 + width > WIDTH {
            next = (LINE, next.1 + LINE);
        }
        next.0 += width;
        (next.0 - width, next.1)
    };
    figure.series.iter().map(place).collect()
}

fn bounds(values: impl Iterator<Item = f64>) -> Range<f64> {
    values.fold(f64::MAX..f64::MIN, |range, value| range.start.min(value)..range.end.max(value))
}

/// The y axis starts at zero and is the same in all panels, so that heights can be compared.
fn y_range(figure: &Figure) -> Range<f64> {
    let means = bounds(figure.points().map(|point| point.y.mean).chain([0.0]));
    let bars = bounds(figure.points().flat_map(|point| point.y.interval().unwrap_or([point.y.mean; 2])));
    let (low, high) = (if means.start < 0.0 { bars.start } else { 0.0 }, bars.end.max(0.0));
    if high > low { low * 1.05..high + 0.05 * (high - low) } else { 0.0..1.0 }
}

fn x_range(figure: &Figure) -> Range<f64> {
    let Range { start, end } =
        bounds(figure.ticks.iter().map(|&(x, _)| x).chain(figure.points().map(|point| point.x)));
    let margin = if figure.is_numeric && end > start { 0.06 * (end - start) } else { 0.5 };
    start - margin..end + margin
}

fn y_label(value: &f64) -> String {
    ((value * 1e9).round() / 1e9 + 0.0).to_string()
}

struct Sheet<'a> {
    root: Area<'a>,
    figure: &'a Figure,
    /// How many lines the labels of the x axis are spread over, so that they do not touch.
    tick_lines: i32,
}

impl Sheet<'_> {
    fn panel(&self, area: &Area, panel: &Panel) -> Drawn {
        let (root, figure, y_range) = (&self.root, self.figure, y_range(self.figure));
        let mut chart = ChartBuilder::on(area)
            .margin_top(26)
            .margin_right(14)
            .x_label_area_size(32 + 15 * if figure.is_numeric { 1 } else { self.tick_lines })
            .y_label_area_size(62)
            .build_cartesian_2d(x_range(figure), y_range.clone())?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_x_mesh()
            .x_labels(0)
            .y_labels(7)
            .max_light_lines(0)
            .bold_line_style(RGBColor(225, 225, 225));
        mesh.y_label_formatter(&y_label).label_style((FONT, 15)).axis_desc_style((FONT, 15));
        mesh.x_desc(legible(&figure.x_title)).y_desc(legible(&figure.y_title)).draw()?;
        let pixel = |x: f64, y: f64| chart.backend_coord(&(x, y.clamp(y_range.start, y_range.end)));
        let (across, down) = chart.plotting_area().get_pixel_range();
        write(root, &panel.title, (across.start.midpoint(across.end), down.start - 10), 15, HPos::Center)?;
        for (place, (x, label)) in (0..).zip(&figure.ticks) {
            let (x, y) = pixel(*x, y_range.start);
            root.draw(&PathElement::new([(x, y), (x, y + 5)], BLACK))?;
            // Numbers can be left out where they would touch; names cannot.
            let line = place % self.tick_lines;
            if line == 0 || !figure.is_numeric {
                write(root, &shortened(label), (x, y + 14 + 15 * line), 15, HPos::Center)?;
            }
        }
        let bar = 0.8 / panel.series.len() as f64;
        // Lines are set a few pixels apart, so that equal ones do not hide each other.
        let nudge = 3.0 * (chart.x_range().end - chart.x_range().start) / across.len() as f64;
        for (series, points) in panel.series.iter().enumerate() {
            let from_middle = series as f64 + 0.5 - panel.series.len() as f64 / 2.0;
            let shift = from_middle * if figure.is_numeric { nudge } else { bar };
            if figure.is_numeric {
                let path: Vec<_> = points.iter().map(|point| pixel(point.x + shift, point.y.mean)).collect();
                root.draw(&PathElement::new(path, colour(series).stroke_width(2)))?;
            }
            for point in points {
                let (x, mean) = (point.x + shift, point.y.mean);
                if figure.is_numeric {
                    mark(root, series, pixel(x, mean))?;
                } else {
                    let corners = [pixel(x - 0.45 * bar, mean), pixel(x + 0.45 * bar, 0.0)];
                    root.draw(&Rectangle::new(corners, colour(series).filled()))?;
                }
                if let Some([(x, low), (_, high)]) = point.y.interval().map(|ends| ends.map(|y| pixel(x, y)))
                {
                    let whiskers =
                        [(x - 3, low), (x + 3, low), (x, low), (x, high), (x - 3, high), (x + 3, high)];
                    root.draw(&PathElement::new(whiskers, BLACK))?;
                }
            }
        }
        Ok(())
    }

    fn legend(&self, title: &str, places: &[Pixel]) -> Drawn {
        write(&self.root, title, (LINE, 3 * LINE + 10), 15, HPos::Left)?;
        for (series, (name, &(x, y))) in self.figure.series.iter().zip(places).enumerate() {
            let half = if self.figure.is_numeric { 1 } else { 6 };
            self.root
                .draw(&Rectangle::new([(x, y - half), (x + LINE, y + half)], colour(series).filled()))?;
            if self.figure.is_numeric {
                mark(&self.root, series, (x + LINE / 2, y))?;
            }
            write(&self.root, &shortened(name), (x + LINE + 5, y), 15, HPos::Left)?;
        }
        Ok(())
    }
}

pub fn svg(figure: &Figure) -> Drawn<String> {
    let widest =
        figure.ticks.iter().map(|(_, label)| width_of(&shortened(label)) + CHARACTER).max().unwrap_or(0);
    let needed = widest * figure.ticks.len() as i32;
    let columns = match figure.panels.len() {
        count if count == 1 || needed > WIDTH => 1,
        2 | 4 => 2,
        _ => 3,
    };
    let (rows, tick_lines) =
        (figure.panels.len().div_ceil(columns), (1 + needed / (WIDTH / columns as i32 - 90)).min(4));
    let legend_title =
        if figure.legend_title.is_empty() { String::new() } else { format!("{}:  ", figure.legend_title) };
    let places = legend_places(figure, &legend_title);
    let header = places.last().map_or(3 * LINE, |&(_, y)| y + LINE / 2);
    let height = header + rows as i32 * (290 + 15 * tick_lines) + 10;
    let mut text = String::new();
    {
        let root = SVGBackend::with_string(&mut text, (WIDTH as u32, height as u32)).into_drawing_area();
        root.fill(&WHITE)?;
        write(&root, &figure.title, (LINE, LINE), 21, HPos::Left)?;
        write(&root, &figure.method, (LINE, 2 * LINE + 4), 16, HPos::Left)?;
        let areas = root.margin(header, 10, 10, 0).split_evenly((rows, columns));
        let sheet = Sheet { root, figure, tick_lines };
        sheet.legend(&legend_title, &places)?;
        areas.iter().zip(&figure.panels).try_for_each(|(area, panel)| sheet.panel(area, panel))?;
        sheet.root.present()?;
    }
    Ok(text)
}
