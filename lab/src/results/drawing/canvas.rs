//! Lines, shapes and text in SVG, placed in pixels.

use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::lettering::{LINE, legible};

pub type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<std::io::Error>>;
pub type Pixel = (i32, i32);

pub const INK: RGBColor = RGBColor(27, 34, 48);
pub const FAINT: RGBColor = RGBColor(95, 104, 120);
pub const ALARM: RGBColor = RGBColor(200, 30, 40);

/// How text is set. Its place is its middle from top to bottom.
#[derive(Clone, Copy)]
pub struct Type {
    pub size: i32,
    pub colour: RGBColor,
    pub anchor: HPos,
    /// It reads from the bottom to the top.
    pub is_turned: bool,
}

pub const LEFT: Type = Type { size: 15, colour: INK, anchor: HPos::Left, is_turned: false };
pub const CENTRE: Type = Type { anchor: HPos::Center, ..LEFT };
pub const RIGHT: Type = Type { anchor: HPos::Right, ..LEFT };

pub struct Canvas<'a>(DrawingArea<SVGBackend<'a>, Shift>);

impl Canvas<'_> {
    pub fn svg((width, height): Pixel, draw: impl FnOnce(&Canvas) -> Drawn) -> Drawn<String> {
        let mut text = String::new();
        {
            let canvas =
                Canvas(SVGBackend::with_string(&mut text, (width as u32, height as u32)).into_drawing_area());
            canvas.0.fill(&WHITE)?;
            draw(&canvas)?;
            canvas.0.present()?;
        }
        Ok(text)
    }

    pub fn text(&self, text: &str, at: Pixel, Type { size, colour, anchor, is_turned }: Type) -> Drawn {
        let turn = if is_turned { FontTransform::Rotate270 } else { FontTransform::None };
        let style = ("sans-serif", size).into_font().transform(turn).color(&colour);
        self.0.draw(&Text::new(legible(text), at, style.pos(Pos::new(anchor, VPos::Center))))
    }

    /// `at` is the place of the first.
    pub fn lines(&self, lines: &[String], (x, y): Pixel, set: Type) -> Drawn {
        (0..).zip(lines).try_for_each(|(number, line)| {
            let down = number * LINE * set.size / LEFT.size;
            self.text(line, if set.is_turned { (x + down, y) } else { (x, y + down) }, set)
        })
    }

    pub fn path(&self, points: &[Pixel], colour: RGBColor, width: u32) -> Drawn {
        self.0.draw(&PathElement::new(points, colour.stroke_width(width)))
    }

    pub fn dashes(&self, points: &[Pixel], colour: RGBColor) -> Drawn {
        self.0.draw(&DashedPathElement::new(points.to_vec(), 6, 4, colour.stroke_width(1)))
    }

    pub fn rectangle(&self, corners: [Pixel; 2], colour: RGBColor) -> Drawn {
        self.0.draw(&Rectangle::new(corners, colour.filled()))
    }

    pub fn polygon(&self, corners: Vec<Pixel>, colour: RGBColor) -> Drawn {
        self.0.draw(&Polygon::new(corners, colour.filled()))
    }
}
