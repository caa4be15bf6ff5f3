//! `[[plot]]`: what a plot is to show.

use marla_common::Result;
use marla_common::text::{parse_size, parse_time};
use serde::Deserialize;
use toml::{Spanned, Table, Value};

use super::Experiment;
use super::grid::{Axis, axis_index, chosen_values};
use super::keys::{text, texts};
use crate::measures::{self, AGAINST_BASELINE, EFFICIENCY, SECONDS, SPEEDUP};
use crate::toml_file::TomlFile;

/// A `y` that is not a single measure. It plots the speeds of the two classes that `watch` names, over time.
pub const SPEEDS: &str = "speeds";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct PlotToml {
    name: String,
    title: Option<String>,
    x: Option<String>,
    series: Option<String>,
    y: Option<Value>,
    heat: Option<String>,
    log: Option<Value>,
    speedup_over: Option<Value>,
    #[serde(default)]
    bars: bool,
    #[serde(default)]
    only: Table,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Style {
    Lines,
    #[default]
    Bars,
    /// Each series is a row of cells.
    HeatMap,
}

/// Axes and their values are given by their indexes. An axis that is neither `x` nor `series` gives a panel for each of
/// its values.
#[derive(Default)]
pub struct Plot {
    pub name: String,
    pub title: Option<String>,
    pub style: Style,
    pub x: Option<usize>,
    /// For lines, the number that each of its values stands for.
    pub x_numbers: Option<Vec<f64>>,
    pub series: Option<usize>,
    /// The measures to show. If no axis gives the series, each measure is one.
    pub measures: Vec<String>,
    pub has_log_x: bool,
    pub has_log_measure: bool,
    /// The series that the others are compared with.
    pub speedup_over: Option<usize>,
    pub only: Vec<(usize, Vec<usize>)>,
}

fn parse_labels(axis: &Axis, parse: impl Fn(&str) -> Option<f64>) -> Option<Vec<f64>> {
    axis.choices.iter().map(|choice| parse(&choice.label).filter(|number| number.abs() < 1e18)).collect()
}

fn numbers(axis: &Axis) -> Option<Vec<f64>> {
    parse_labels(axis, |label| label.parse().ok())
}

/// The labels as numbers, times or sizes, for a logarithmic axis.
fn magnitudes(axis: &Axis) -> Result<Vec<f64>, String> {
    numbers(axis)
        .or_else(|| parse_labels(axis, |label| Some(parse_time(label).ok()?.as_secs_f64())))
        .or_else(|| parse_labels(axis, |label| Some(parse_size(label).ok()? as f64)))
        .filter(|numbers| numbers.iter().all(|&number| number > 0.0))
        .ok_or_else(|| {
            format!("a logarithmic x needs numbers, sizes or times above 0, and {} has others", axis.name)
        })
}

impl Plot {
    /// Lines if the labels on x are numbers, and bars otherwise.
    fn in_usual_style(self, axes: &[Axis]) -> Self {
        let x_numbers = self.x.and_then(|axis| numbers(&axes[axis])).filter(|numbers| numbers.len() > 1);
        Self { style: if x_numbers.is_some() { Style::Lines } else { Style::Bars }, x_numbers, ..self }
    }

    fn check_measures(&self, experiment: &Experiment) -> Result<(), String> {
        let settings = &experiment.settings;
        if self.measures == [SPEEDS] {
            let is_watched = settings.iter().any(|setting| setting.watch.is_some());
            return (is_watched && self.x.or(self.series).is_none()).then_some(()).ok_or_else(|| {
                "a plot of speeds needs watch = [\"CLASS\", \"CLASS\"], and takes no x or series".into()
            });
        }
        for measure in &self.measures {
            measures::check(measure, |class| settings.iter().any(|setting| setting.may_have_class(class)))?;
            if experiment.baseline.is_empty() && AGAINST_BASELINE.iter().any(|(name, _)| name == measure) {
                return Err(format!("{measure} needs baseline = {{ AXIS = VALUE }} at the top of the file"));
            }
        }
        if self.measures.is_empty()
            || self.series.is_some() && (self.measures.len() > 1 || self.series == self.x)
        {
            return Err("the series are either one axis other than x, or a list of measures in y".into());
        }
        Ok(())
    }
}

impl PlotToml {
    fn log(&self, allowed: &[&str]) -> Result<Vec<String>, String> {
        let named = self.log.as_ref().map_or(Ok(Vec::new()), texts)?;
        match named.iter().find(|name| !allowed.contains(&name.as_str())) {
            Some(other) => {
                Err(format!("in this plot log takes \"{}\", not `{other}`", allowed.join("\" and \"")))
            }
            None => Ok(named),
        }
    }

    fn heat_map(&self, measure: &str, axes: &[Axis], plot: Plot) -> Result<Plot, String> {
        let rows = self.y.as_ref().map(|name| axis_index(axes, &text(name)?)).transpose()?;
        let has_others = self.series.is_some() || self.speedup_over.is_some() || self.bars;
        if plot.x.is_none() || rows.is_none() || rows == plot.x || has_others {
            return Err("a heat map takes two axes as x and y, and no series, bars or speedup-over".into());
        }
        let has_log_measure = !self.log(&["heat"])?.is_empty();
        Ok(Plot {
            style: Style::HeatMap,
            series: rows,
            measures: vec![measure.into()],
            has_log_measure,
            ..plot
        })
    }

    fn chart(&self, axes: &[Axis], plot: Plot) -> Result<Plot, String> {
        let series = self.series.as_ref().map(|name| axis_index(axes, name)).transpose()?;
        let measures = self.y.as_ref().map_or(Ok(vec![SECONDS.into()]), texts)?;
        let speedup_over = match (&self.speedup_over, series) {
            (Some(label), Some(series)) if measures == [SECONDS] => Some(axes[series].choice(&text(label)?)?),
            (Some(_), _) => return Err("speedup-over names one of the series, and takes no y".into()),
            (None, _) => None,
        };
        let log = self.log(&["x", "y"])?;
        let [has_log_x, has_log_measure] = ["x", "y"].map(|name| log.iter().any(|other| other == name));
        let plot = Plot { series, measures, speedup_over, has_log_x, has_log_measure, ..plot };
        match (has_log_x, plot.x, self.bars) {
            _ if has_log_measure && speedup_over.is_some() => {
                Err("speedup-over can be 0 or less, so it has no logarithmic y; plot y = \"speedup\"".into())
            }
            (false, _, true) => Ok(plot),
            (false, _, false) => Ok(plot.in_usual_style(axes)),
            (true, Some(x), false) => {
                Ok(Plot { style: Style::Lines, x_numbers: Some(magnitudes(&axes[x])?), ..plot })
            }
            (true, ..) => Err("a logarithmic x needs an axis as x, and takes no bars".into()),
        }
    }

    fn resolved(&self, experiment: &Experiment) -> Result<Plot, String> {
        if self.name.is_empty() || !self.name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)) {
            return Err("a plot's name is its file's, so it takes letters, digits, - and _".into());
        }
        let axes = &experiment.axes;
        let plot = Plot {
            name: self.name.clone(),
            title: self.title.clone(),
            x: self.x.as_ref().map(|name| axis_index(axes, name)).transpose()?,
            only: chosen_values(axes, &self.only)?,
            ..Plot::default()
        };
        let plot = match &self.heat {
            Some(measure) => self.heat_map(measure, axes, plot)?,
            None => self.chart(axes, plot)?,
        };
        plot.check_measures(experiment).map(|()| plot)
    }
}

/// The time over the first two axes. With a baseline, its axis comes first, and speedup and efficiency are shown too.
fn usual(experiment: &Experiment) -> Vec<Plot> {
    let axes = &experiment.axes;
    let of_baseline = experiment.baseline.first().map(|&(axis, _)| axis);
    let x = of_baseline.or((!axes.is_empty()).then_some(0));
    let series = (0..axes.len()).find(|&axis| Some(axis) != x);
    let measures: &[&str] = if of_baseline.is_some() { &[SECONDS, SPEEDUP, EFFICIENCY] } else { &[SECONDS] };
    let plot = |&measure: &&str| {
        Plot { name: measure.into(), x, series, measures: vec![measure.into()], ..Plot::default() }
            .in_usual_style(axes)
    };
    measures.iter().map(plot).collect()
}

pub(super) fn checked(
    file: &TomlFile,
    written: &[Spanned<PlotToml>],
    experiment: &Experiment,
) -> Result<Vec<Plot>> {
    let mut plots: Vec<Plot> = Vec::new();
    for written in written {
        let mistake = |why: String| file.error_at(written.span().start, &why);
        let plot = written.get_ref().resolved(experiment).map_err(mistake)?;
        if plots.iter().any(|other| other.name == plot.name) {
            return Err(mistake(format!("another plot is called {}", plot.name)));
        }
        plots.push(plot);
    }
    Ok(if plots.is_empty() { usual(experiment) } else { plots })
}
