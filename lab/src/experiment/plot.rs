//! `[[plot]]`: what a plot is to show.

use std::collections::BTreeMap;

use marla_common::Result;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::grid::{Axis, axis_index};
use super::keys::texts;
use super::setting::Setting;
use crate::measures::{self, SECONDS};
use crate::toml_file::TomlFile;

/// A `y` that is not a single measure. It plots the speeds of the two classes that `watch` names, over time.
pub const SPEEDS: &str = "speeds";

/// An axis that is neither `x` nor `series` gives a panel for each of its values.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Plot {
    pub name: String,
    pub title: Option<String>,
    x: Option<String>,
    series: Option<String>,
    y: Option<Value>,
    /// The label of the series that the others are compared with.
    pub speedup_over: Option<String>,
    /// Draw bars, even if the labels on x are numbers.
    #[serde(default)]
    pub bars: bool,
    #[serde(default)]
    only: BTreeMap<String, Value>,
    #[serde(skip)]
    pub layout: Layout,
}

/// The plot's names for axes and their values, resolved to indexes.
#[derive(Default)]
pub struct Layout {
    pub x: Option<usize>,
    pub series: Option<usize>,
    /// The measures to show. If no axis gives the series, each measure is one.
    pub measures: Vec<String>,
    pub baseline: Option<usize>,
    pub only: Vec<(usize, Vec<usize>)>,
}

impl Plot {
    fn lay_out(&self, axes: &[Axis], settings: &[Setting]) -> Result<Layout, String> {
        if self.name.is_empty() || !self.name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)) {
            return Err("a plot's name is its file's, so it takes letters, digits, - and _".into());
        }
        let place = |name: &Option<String>| name.as_ref().map(|name| axis_index(axes, name)).transpose();
        let (x, series) = (place(&self.x)?, place(&self.series)?);
        let measures = self.y.as_ref().map_or(Ok(vec![SECONDS.into()]), texts)?;
        if measures == [SPEEDS] {
            if x.or(series).is_some() || settings.iter().all(|setting| setting.watch.is_none()) {
                return Err(
                    "a plot of speeds needs watch = [\"CLASS\", \"CLASS\"], and takes no x or series".into(),
                );
            }
        } else {
            let has_class = |class: &str| settings.iter().any(|setting| setting.may_have_class(class));
            measures.iter().try_for_each(|measure| measures::check(measure, has_class))?;
        }
        if measures.is_empty() || series.is_some() && (measures.len() > 1 || series == x) {
            return Err("the series are either one axis other than x, or a list of measures in y".into());
        }
        let baseline = match (&self.speedup_over, series) {
            (Some(label), Some(series)) if measures == [SECONDS] => Some(axes[series].choice(label)?),
            (Some(_), _) => return Err("speedup-over names one of the series, and takes no y".into()),
            (None, _) => None,
        };
        let kept = |(name, labels): (&String, &Value)| {
            let axis = axis_index(axes, name)?;
            let choices = texts(labels)?.into_iter().map(|label| axes[axis].choice(&label));
            Ok((axis, choices.collect::<Result<_, String>>()?))
        };
        let only = self.only.iter().map(kept).collect::<Result<_, String>>()?;
        Ok(Layout { x, series, measures, baseline, only })
    }
}

/// Checks the file's plots. A file without any gets one that shows the time over its first two axes.
pub(super) fn checked(
    file: &TomlFile,
    written: Vec<Spanned<Plot>>,
    axes: &[Axis],
    settings: &[Setting],
) -> Result<Vec<Plot>> {
    let mut plots: Vec<Plot> = Vec::new();
    for plot in written {
        let (offset, mut plot) = (plot.span().start, plot.into_inner());
        plot.layout = plot.lay_out(axes, settings).map_err(|why| file.error_at(offset, &why))?;
        if plots.iter().any(|other| other.name == plot.name) {
            return Err(file.error_at(offset, &format!("another plot is called {}", plot.name)));
        }
        plots.push(plot);
    }
    if plots.is_empty() {
        let [x, series] = [0, 1].map(|axis| (axis < axes.len()).then_some(axis));
        let layout = Layout { x, series, measures: vec![SECONDS.into()], ..Layout::default() };
        plots.push(Plot { name: SECONDS.into(), layout, ..Plot::default() });
    }
    Ok(plots)
}
