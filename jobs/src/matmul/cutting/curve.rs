//! A Hilbert curve through a grid of any size, after Jakub Červený's generalisation.
//!
//! Any stretch of the curve is a compact block of cells, so the tiles of a task need few rows and columns of the operands.

/// A cell's column and row, or a step from one cell to the next.
type Point = [i64; 2];

fn moved(point: Point, direction: Point, steps: i64) -> Point {
    [point[0] + direction[0] * steps, point[1] + direction[1] * steps]
}

/// A rectangle that the curve enters at `start`, and leaves at the far end of the side that runs `along`.
#[derive(Clone, Copy)]
pub struct Curve {
    start: Point,
    along: Point,
    across: Point,
    length: i64,
    breadth: i64,
}

/// About half, and even where it can be: a part with two even sides needs no diagonal step.
fn half(whole: i64) -> i64 {
    whole / 2 + i64::from(whole > 2 && whole / 2 % 2 == 1)
}

impl Curve {
    pub fn new(rows: u64, columns: u64) -> Self {
        let (length, breadth) = (columns as i64, rows as i64);
        let wide = Self { start: [0, 0], along: [1, 0], across: [0, 1], length, breadth };
        if columns >= rows { wide } else { wide.turned() }
    }

    fn turned(self) -> Self {
        Self { along: self.across, across: self.along, length: self.breadth, breadth: self.length, ..self }
    }

    fn cells(&self) -> i64 {
        self.length * self.breadth
    }

    fn is_line(&self) -> bool {
        self.length == 1 || self.breadth == 1
    }

    /// How far along and across a cell is, if it lies in the rectangle.
    fn place_of(&self, cell: Point) -> Option<Point> {
        let [along, across] = [self.along, self.across].map(|direction| {
            (cell[0] - self.start[0]) * direction[0] + (cell[1] - self.start[1]) * direction[1]
        });
        ((0..self.length).contains(&along) && (0..self.breadth).contains(&across)).then_some([along, across])
    }

    /// A long rectangle is two halves. Any other is a step out, the long way over, and a step back.
    fn parts(self) -> Vec<Self> {
        let Self { start, along, across, length, breadth } = self;
        if 2 * length > 3 * breadth {
            let first = half(length);
            let second = Self { start: moved(start, along, first), length: length - first, ..self };
            return vec![Self { length: first, ..self }, second];
        }
        let (first, out) = (length / 2, half(breadth));
        let back = Self {
            start: moved(moved(start, along, length - 1), across, out - 1),
            along: across.map(|step| -step),
            across: along.map(|step| -step),
            length: out,
            breadth: length - first,
        };
        let over = Self { start: moved(start, across, out), breadth: breadth - out, ..self };
        vec![Self { length: first, breadth: out, ..self }.turned(), over, back]
    }

    /// Descends to the straight line that `holds` picks, and counts the cells before it. `holds` is given that count.
    fn line(mut self, holds: impl Fn(&Self, i64) -> bool) -> (Self, i64) {
        let mut before = 0;
        while !self.is_line() {
            for part in self.parts() {
                self = part;
                if holds(&part, before) {
                    break;
                }
                before += part.cells();
            }
        }
        (self, before)
    }

    /// The row and column of the cell with this number.
    pub fn cell(self, number: u64) -> (u64, u64) {
        let (line, before) = self.line(|part, before| (number as i64) < before + part.cells());
        let direction = if line.breadth == 1 { line.along } else { line.across };
        let [column, row] = moved(line.start, direction, number as i64 - before);
        (row as u64, column as u64)
    }

    pub fn number(self, row: u64, column: u64) -> u64 {
        let cell = [column as i64, row as i64];
        let (line, before) = self.line(|part, _| part.place_of(cell).is_some());
        (before + line.place_of(cell).map_or(0, |[along, across]| along + across)) as u64
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_curve_visits_every_cell_once_and_never_jumps() {
        for (rows, columns) in (1..20).flat_map(|rows| (1..20).map(move |columns| (rows, columns))) {
            let curve = Curve::new(rows, columns);
            let cells: Vec<_> = (0..rows * columns).map(|number| curve.cell(number)).collect();
            assert!(cells.iter().all(|&(row, column)| row < rows && column < columns));
            assert!(cells.iter().map(|&(row, column)| curve.number(row, column)).eq(0..rows * columns));
            assert!(cells.windows(2).all(|it| it[0].0.abs_diff(it[1].0).max(it[0].1.abs_diff(it[1].1)) == 1));
        }
    }

    #[test]
    fn any_stretch_needs_at_most_twice_the_rows_and_columns_of_a_square() {
        let curve = Curve::new(49, 37);
        let cells: Vec<_> = (0..49 * 37).map(|number| curve.cell(number)).collect();
        for count in [4, 32, 100] {
            for stretch in cells.windows(count) {
                let (rows, columns): (BTreeSet<_>, BTreeSet<_>) = stretch.iter().copied().unzip();
                assert!((rows.len() + columns.len()) as f64 <= 4.0 * (count as f64).sqrt());
            }
        }
    }
}
