//! `matrix-size` and `matrix-type`: what generated matrices are like.

use std::fmt;

use marla_common::Result;

use super::keys::{self, Keys};

const SIDE: &str = "matrix-size";
const ELEMENT: &str = "matrix-type";
/// `matmul` cuts the products of larger matrices into tiles.
const LARGEST_SMALL_SIDE: u64 = 128;
const MOST_BYTES: u64 = 1 << 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrices {
    /// The rows, and also the columns, of each.
    pub side: u64,
    pub element: Element,
}

impl fmt::Display for Element {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(["f32", "f64"][*self as usize])
    }
}

fn element(value: &toml::Value) -> Result<Element, String> {
    match keys::text(value)?.trim().to_lowercase().as_str() {
        "f32" | "float32" => Ok(Element::F32),
        "f64" | "float64" => Ok(Element::F64),
        _ => Err("it takes f32 or f64".into()),
    }
}

impl Matrices {
    /// `count` is how many of them the setting generates, if it generates any.
    pub(super) fn take(keys: &mut Keys, count: Option<u64>) -> Result<Self> {
        let matrices = Self {
            side: keys.take(SIDE, keys::count(1..=1 << 20))?.unwrap_or(33),
            element: keys.take(ELEMENT, element)?.unwrap_or(Element::F32),
        };
        match (count, [SIDE, ELEMENT].into_iter().find(|key| keys.all.contains_key(*key))) {
            (None, Some(key)) => Err(keys.mistake(key, "this setting generates no matrices; leave it out")),
            (Some(count), _) if count.saturating_mul(matrices.bytes()) > MOST_BYTES => {
                Err(keys.mistake("size", "so many matrices take over 1 PB"))
            }
            _ => Ok(matrices),
        }
    }

    /// Of one matrix.
    pub fn bytes(self) -> u64 {
        self.side * self.side * [4, 8][self.element as usize]
    }

    pub(super) fn ensure_small(self, keys: &Keys) -> Result<()> {
        if self.side <= LARGEST_SMALL_SIDE {
            return Ok(());
        }
        let why = format!("the simulator does not model sizes over {LARGEST_SMALL_SIDE}; use marla sweep");
        Err(keys.mistake(SIDE, &why))
    }
}
